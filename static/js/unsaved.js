// Asks for confirmation before someone leaves a page with an unsaved edit. To use it, put `data-guarded` on the form.

function isEdited(field) {
  if (field.type === "checkbox") return field.checked !== field.defaultChecked;
  if (field.options) return field.selectedIndex !== Math.max([...field.options].findIndex((each) => each.defaultSelected), 0);
  return field.value !== field.defaultValue;
}

/** The server sets `data-pending` on a form that it renders with an unsaved edit in it. */
export function isUnsaved(form) {
  return Boolean(form) && (form.hasAttribute("data-pending") || [...form.querySelectorAll("input, select, textarea")].some(isEdited));
}

export function guard(wouldLose) {
  addEventListener("beforeunload", (event) => {
    if (wouldLose()) event.preventDefault();
  });
}

const form = document.querySelector("[data-guarded]");
let isLeavingOnPurpose = false;

form?.addEventListener("submit", () => (isLeavingOnPurpose = true));
form?.addEventListener("click", (event) => {
  isLeavingOnPurpose = Boolean(event.target.closest("[data-discards]")) && !(event.ctrlKey || event.metaKey || event.shiftKey);
});
if (form) {
  guard(() => {
    const wouldLose = !isLeavingOnPurpose && isUnsaved(form);
    isLeavingOnPurpose = false;
    return wouldLose;
  });
}
