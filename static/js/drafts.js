// Keeps what was typed into a form until the form is accepted, so that leaving the page loses nothing.
//
// A draft lives in the tab's sessionStorage, and belongs to the user who typed it. It has only the controls that were
// changed, each with the text that it was opened with, so the server can still merge it with other people's edits.
// Passwords and files are never stored, and neither is anything typed while signed out. A link with `data-discards`
// deletes its form's draft, and signing out deletes those of all tabs. Forms with the same
// `data-draft` share one draft, for when one takes the place of the other.
//
// Single controls can't describe a form whose rows come and go. Such a form has `data-redrawn`, and its draft is all
// that it would post. To restore it, `forms.js` posts that without a button, and the server draws the form again. So
// its view must save only if a button says so, and must set `data-pending` for as long as the form is not saved.

const NOT_STORED = "[type=password], [type=file], [type=hidden], [type=search], [data-no-draft], [data-no-draft] *";
const SIGNED_OUT_AT = "signed out at";
const restored = new WeakSet();

/** Identifies a form across renderings of its page. A form's fields shadow its properties, so this reads attributes. */
export function keyOf(form) {
  const { pathname } = new URL(form.getAttribute("action") ?? "", location.href);
  return [document.body.dataset.user, form.dataset.form, pathname, form.getAttribute("id")].join(" ");
}

const draftKeyOf = (form) => `draft ${form.dataset.draft ? `${document.body.dataset.user} ${form.dataset.draft}` : keyOf(form)}`;
const isTick = (control) => control.type === "checkbox" || control.type === "radio";
const nameOf = (control) => (control.type === "checkbox" ? `${control.name}=${control.value}` : control.name);
const baseOf = (control) => control.type !== "checkbox" && control.form.elements[`initial-${control.name}`];
const controlsOf = (form) => [...form.elements].filter((each) => each.name && each.matches("input, select, textarea") && !each.matches(NOT_STORED));
const read = (form) => JSON.parse(sessionStorage.getItem(draftKeyOf(form))) ?? {};

function write(form, draft) {
  const isEmpty = !Object.keys(draft).length;
  form.toggleAttribute("data-unsaved", !isEmpty || form.hasAttribute("data-pending"));
  sessionStorage.removeItem(draftKeyOf(form));
  try {
    if (!isEmpty && document.body.dataset.user) sessionStorage.setItem(draftKeyOf(form), JSON.stringify(draft));
  } catch {
    // The storage is full. Leaving the page must now ask first.
    form.setAttribute("data-unstored", "");
  }
}

function isEdited(control) {
  if (isTick(control)) return control.checked !== control.defaultChecked;
  if (control.options) return control.selectedIndex !== Math.max([...control.options].findIndex((each) => each.defaultSelected), 0);
  return control.value !== control.defaultValue;
}

function entryFor(control) {
  // A page that restores the draft doesn't show the other side of a clash. The earlier base makes it clash again.
  const hasClash = [...control.form.querySelectorAll("[name=clashed]")].some((each) => each.value === control.name);
  const base = (hasClash && read(control.form)[nameOf(control)]?.base) || baseOf(control)?.value;
  return { value: control.type === "checkbox" ? control.checked : control.value, base };
}

function writeWhole(form) {
  const isUnsaved = form.hasAttribute("data-pending") || controlsOf(form).some(isEdited);
  const left = ["once", "csrfmiddlewaretoken", ...[...form.querySelectorAll("[type=password], [type=file]")].map((each) => each.name)];
  write(form, isUnsaved ? { posted: [...new FormData(form)].filter(([name]) => !left.includes(name)) } : {});
}

/** The names and values in the user's draft of the form with this id. The form need not be on the page. */
export function draftFor(id) {
  const key = Object.keys(sessionStorage).find((each) => each.startsWith(`draft ${document.body.dataset.user} `) && each.endsWith(` ${id}`));
  const draft = JSON.parse(sessionStorage.getItem(key)) ?? {};
  return draft.posted ?? Object.entries(draft).map(([name, { value }]) => [name, value]);
}

export function discard(form) {
  form.removeAttribute("data-pending");
  write(form, {});
}

/** Stores the form's draft again, from what its controls show. */
export function keep(form) {
  if (form.matches("[data-redrawn]")) return writeWhole(form);
  const edited = controlsOf(form).filter((each) => isEdited(each) && (each.type !== "radio" || each.checked));
  write(form, { ...read(form), ...Object.fromEntries(edited.map((each) => [nameOf(each), entryFor(each)])) });
}

/** No tab can reach another's sessionStorage. So this leaves a mark, which each tab sees now or when it next loads. */
export function discardInAllTabs() {
  localStorage.setItem(SIGNED_OUT_AT, Date.now());
  discardAbandoned();
}

/** Deletes all drafts if someone has signed out since this tab last looked, and otherwise those of other users. */
function discardAbandoned() {
  const [seen, latest] = [sessionStorage, localStorage].map((each) => each.getItem(SIGNED_OUT_AT));
  if (seen !== null && seen !== (latest ?? "")) sessionStorage.clear();
  const { user } = document.body.dataset;
  for (const name of Object.keys(sessionStorage)) {
    if (user && name.startsWith("draft ") && !name.startsWith(`draft ${user} `)) sessionStorage.removeItem(name);
  }
  sessionStorage.setItem(SIGNED_OUT_AT, latest ?? "");
}

discardAbandoned();
addEventListener("storage", ({ key }) => key === SIGNED_OUT_AT && discardAbandoned());

/** Call it with a form that the server has sent back. What it shows now, after any merge, becomes the draft. */
export function adopt(form) {
  restored.add(form);
  if (form.matches("[data-redrawn]")) return writeWhole(form);
  const draft = read(form);
  for (const control of controlsOf(form)) {
    if (nameOf(control) in draft && (control.type !== "radio" || control.checked)) draft[nameOf(control)] = entryFor(control);
  }
  write(form, draft);
}

/** Puts the drafts back into those forms of the page that are new. */
export function restoreDrafts() {
  for (const form of document.querySelectorAll("[data-form]")) {
    if (!restored.has(form)) restore(form);
    restored.add(form);
  }
}

function restore(form) {
  const draft = read(form);
  if (form.matches("[data-redrawn]")) {
    if (draft.posted) form.dispatchEvent(new CustomEvent("form:redraw", { bubbles: true, detail: new URLSearchParams(draft.posted) }));
    return;
  }
  const drafted = controlsOf(form).filter((each) => nameOf(each) in draft && !each.disabled && !each.readOnly);
  for (const control of drafted) {
    const { value, base } = draft[nameOf(control)];
    if (isTick(control)) control.checked = control.type === "radio" ? control.value === value : value;
    else if (!control.options || [...control.options].some((each) => each.value === value)) control.value = value;
    if (base && baseOf(control) && isEdited(control)) baseOf(control).value = base;
  }
  const edited = drafted.filter(isEdited);
  // What has been saved in some other way is no draft any more. It must not come back once that is undone.
  const saved = form.hasAttribute("data-pending") ? [] : drafted.filter((each) => each.type !== "radio" && !isEdited(each));
  for (const control of saved) delete draft[nameOf(control)];
  if (saved.length) write(form, draft);
  for (const control of edited) {
    for (let fold = control; (fold = fold.parentElement.closest("details:not(.menu)")); ) fold.open = true;
    control.dispatchEvent(new Event("input", { bubbles: true }));
  }
  if (edited.length && form.matches("[data-guarded]")) showRestored(form);
}

/** An edit must not pass for what is saved. */
export function showRestored(form) {
  const note = document.getElementById("restored-draft").content.firstElementChild.cloneNode(true);
  const foot = [...form.querySelectorAll(".form-foot")].find((each) => !each.closest("details:not([open])"));
  (foot ?? form.lastElementChild).before(note);
}

document.addEventListener("input", ({ target }) => {
  const form = target.form;
  if (!form?.dataset.form || !target.name || target.matches(NOT_STORED) || form.matches("[data-redrawn]")) return;
  const draft = read(form);
  if (isEdited(target) || form.hasAttribute("data-pending")) draft[nameOf(target)] = entryFor(target);
  else delete draft[nameOf(target)];
  write(form, draft);
});

// Someone may have begun to type before this script loaded. A draft that is about to be restored is not replaced.
const focused = document.activeElement;
if (focused?.matches("[data-form]:not([data-redrawn]) :is(input, textarea)") && isEdited(focused) && !(nameOf(focused) in read(focused.form))) {
  focused.dispatchEvent(new Event("input", { bubbles: true }));
}

// These listen on the window, so that they run after a page's script has adjusted other controls.
for (const type of ["input", "change"]) {
  addEventListener(type, ({ target }) => target.form?.matches("[data-redrawn]") && writeWhole(target.form));
}

let isFollowingLink = false;

document.addEventListener("click", (event) => {
  const form = event.target.closest("[data-discards]")?.closest("[data-form]");
  const opensNewTab = event.ctrlKey || event.metaKey || event.shiftKey;
  if (form && !opensNewTab) discard(form);
  if (event.target.matches(".restored button")) location.reload();
  isFollowingLink = !opensNewTab && Boolean(event.target.closest("a[href]"));
});

/** Call it before the script navigates. */
export function leaveOnPurpose() {
  isFollowingLink = true;
}

// Closing the tab deletes its drafts, so a form with `data-guarded` asks first. The browser doesn't say whether the tab
// is closing, only that it is being left by something other than our own links.
addEventListener("beforeunload", (event) => {
  const atRisk = isFollowingLink ? "[data-unstored][data-unsaved]" : "[data-guarded][data-unsaved]";
  if (document.querySelector(atRisk)) event.preventDefault();
  isFollowingLink = false;
});

document.addEventListener("htmx:wsAfterMessage", restoreDrafts);
document.addEventListener("htmx:afterSettle", restoreDrafts);
// Other modules may listen for the `input` events of a restored draft, so they load first.
addEventListener("DOMContentLoaded", restoreDrafts);
