// The audit log's date filters. A date from the picker applies at once. A typed date changes with every digit, so it
// applies only on Enter.

const filters = document.querySelector(".audit-filters");
let isTyping = false;

filters.addEventListener("keydown", () => (isTyping = true));
filters.addEventListener("keyup", () => (isTyping = false));
filters.addEventListener("pointerdown", () => (isTyping = false));
filters.addEventListener("change", ({ target }) => {
  if (target.type === "date" && !isTyping) filters.requestSubmit();
});
