// A date that is picked filters at once. One that is typed changes with every digit, so it waits for Enter.

const filters = document.querySelector(".audit-filters");
let isTyping = false;

filters.addEventListener("keydown", () => (isTyping = true));
filters.addEventListener("keyup", () => (isTyping = false));
filters.addEventListener("pointerdown", () => (isTyping = false));
filters.addEventListener("change", ({ target }) => {
  if (target.type === "date" && !isTyping) filters.requestSubmit();
});
