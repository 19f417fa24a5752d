// The command palette (Ctrl K): filters its links by what is typed, and offers to open or search runs.

const palette = document.getElementById("palette");
const input = palette.querySelector("input");
const options = [...palette.querySelectorAll("[role=option]")];
let chosen;

function choose(option) {
  chosen = option;
  for (const each of options) each.setAttribute("aria-selected", each === option);
  input.setAttribute("aria-activedescendant", option.id);
  option.scrollIntoView({ block: "nearest" });
}

function filter() {
  const text = input.value.trim();
  const typed = { text, number: text.match(/^#?(\d+)$/)?.[1] };
  for (const option of options) {
    if (option.dataset.typed) {
      const value = typed[option.dataset.typed] ?? "";
      option.hidden = !value;
      option.href = option.dataset.base + encodeURIComponent(value);
      option.querySelector("b").textContent = value;
    } else {
      option.hidden = !option.querySelector("span").textContent.toLowerCase().includes(text.toLowerCase());
    }
  }
  choose(options.find((option) => !option.hidden));
}

options.forEach((option, index) => {
  Object.assign(option, { id: `palette-option-${index}`, tabIndex: -1 });
  option.addEventListener("pointermove", () => choose(option));
});

input.addEventListener("input", filter);
input.addEventListener("keydown", (event) => {
  const shown = options.filter((option) => !option.hidden);
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step) choose(shown.at((shown.indexOf(chosen) + step) % shown.length));
  else if (event.key === "Enter" && !event.isComposing) chosen.click();
  else return;
  event.preventDefault();
});
palette.addEventListener("close", () => {
  input.value = "";
  filter();
});
filter();
