// Asks before a page is left with an edit that isn't saved. A form with `data-guarded` needs no more than this script.

function isEdited(field) {
  if (field.type === "checkbox") return field.checked !== field.defaultChecked;
  if (field.options) return field.selectedIndex !== Math.max([...field.options].findIndex((each) => each.defaultSelected), 0);
  return field.value !== field.defaultValue;
}

/** `data-pending` is on a form that the server drew with an edit already in it. */
export function isUnsaved(form) {
  return Boolean(form) && (form.hasAttribute("data-pending") || [...form.querySelectorAll("input, select, textarea")].some(isEdited));
}

export function guard(wouldLose) {
  addEventListener("beforeunload", (event) => {
    if (wouldLose()) event.preventDefault();
  });
}

const form = document.querySelector("[data-guarded]");
let isMeant = false;

form?.addEventListener("submit", () => (isMeant = true));
form?.addEventListener("click", (event) => {
  isMeant = Boolean(event.target.closest("[data-discards]")) && !(event.ctrlKey || event.metaKey || event.shiftKey);
});
if (form) {
  guard(() => {
    const wouldLose = !isMeant && isUnsaved(form);
    isMeant = false;
    return wouldLose;
  });
}
