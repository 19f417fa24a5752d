// Sends every posted form with fetch. So a form is sent once at a time, a failure leaves it as it was typed, and the
// browser's history has no POST to send again.
//
//   data-in-place   on a form, or on an element around it, that has an id: only that element is replaced, and the page
//                   stays. On a link: its page is swapped in, which keeps a typed password
//   data-keeps-draft  on a form that leads to another page without saving what was typed, which stays as a draft
//   form:accepted   the event that a form gets when the server has accepted it

import { adopt, discard, discardInAllTabs, keep, keyOf, leaveOnPurpose, restoreDrafts, showRestored } from "./drafts.js";
import { parsePage, showToasts, swapElement, swapPage } from "./swap.js";

export const HEADERS = { "X-Requested-With": "fetch" };
const sending = new Set();
let linksFollowed = 0;

class Refusal extends Error {}

export async function csrfToken() {
  // The token changes when someone signs in, which they may have done in another tab.
  const stored = () => document.cookie.match(/(?:^|; )handrail_csrf=(\w+)/)?.[1];
  if (!stored()) await fetch("/sign-in");
  return stored();
}

/** The form's value for `once`. It stays the same until the server has answered, so that trying again is safe. */
function onceFor(key) {
  if (!sessionStorage.getItem(`once ${key}`)) sessionStorage.setItem(`once ${key}`, crypto.getRandomValues(new Uint32Array(4)).join("-"));
  return sessionStorage.getItem(`once ${key}`);
}

async function post(form, action, data) {
  const key = keyOf(form);
  data.set("once", onceFor(key));
  data.set("opened_by", document.body.dataset.user ?? "");
  data.set("csrfmiddlewaretoken", await csrfToken());
  const body = form.getAttribute("enctype") ? data : new URLSearchParams(data);
  const response = await fetch(action, { method: "POST", body, headers: HEADERS });
  const page = await parsePage(response);
  if (response.status < 500 && response.status !== 401) sessionStorage.removeItem(`once ${key}`);
  return [response, page];
}

/** Posts `data` as the form would, and shows the outcome. Returns true if the browser is leaving the page. */
export async function send(form, data, action = form.getAttribute("action") ?? location.href) {
  const typedSince = typedAfter(form);
  const linksBefore = linksFollowed;
  const [response, page] = await post(form, action, data);
  const target = response.status === 204 && response.headers.get("Location");
  if (response.status === 401) keep(form); // Signing out in another tab has deleted the draft.
  if (response.status === 401) throw new Refusal("You are signed out, so nothing was sent. What you typed is still here.", { cause: 401 });
  if (!target && (!page.querySelector("main") || page.querySelector(".error-page"))) {
    throw new Refusal(page.querySelector(".error-page")?.textContent ?? `The server answered with error ${response.status}. What you typed is still here: try again.`);
  }
  const formIn = (root) => [...root.querySelectorAll("[data-form]")].find((each) => keyOf(each) === keyOf(form));
  const isAccepted = response.ok && !response.headers.has("Handrail-Failed") && !formIn(page)?.hasAttribute("data-pending");
  if (isAccepted) {
    if (!(target && form.matches("[data-keeps-draft]"))) discard(form);
    // If the page is about to be left, a password stays for a password manager to read.
    if (!target || form.closest("[data-in-place][id]")) for (const secret of form.querySelectorAll("[type=password], [type=file]")) secret.value = "";
    if (form.dataset.form === "sign-out") discardInAllTabs();
    form.dispatchEvent(new Event("form:accepted", { bubbles: true }));
  }
  const part = form.closest("[data-in-place][id]");
  // Someone who has clicked a link in the meantime wants to go there.
  if (target && !part) return linksFollowed === linksBefore && navigate(target);
  const shown = target ? await parsePage(await fetch(location.href)) : page;
  const freshPart = part && shown.getElementById(part.getAttribute("id"));
  if (freshPart) swapElement(part, freshPart);
  else if (target) part.remove();
  else swapPage(shown);
  const fresh = formIn(document);
  if (fresh && !isAccepted) adopt(fresh);
  if (fresh) typeInto(fresh, typedSince);
  restoreDrafts();
  showToasts(shown.querySelectorAll(".toast:not(#offline)"));
}

/** Returns a function that lists the text fields that were changed since this call, with their earlier and present text. */
function typedAfter(form) {
  const fields = [...form.querySelectorAll("textarea[name], input[type=text][name]")].map((each) => [each, each.value]);
  return () => fields.map(([each, before]) => [each.name, before, each.value]).filter(([, before, now]) => before !== now);
}

function typeInto(form, typed) {
  for (const [name, before, now] of typed()) {
    const field = form.elements[name];
    if (!field?.matches?.("textarea, input")) continue;
    field.value = now.startsWith(before) ? field.value + now.slice(before.length) : now;
    field.dispatchEvent(new Event("input", { bubbles: true }));
  }
}

function navigate(address) {
  const url = new URL(address, location.href);
  leaveOnPurpose();
  if (url.pathname + url.search !== location.pathname + location.search) {
    location.assign(url);
  } else {
    history.replaceState(null, "", url);
    location.reload();
  }
  return true;
}

function showFailure(error, form) {
  if (!(error instanceof Refusal || error instanceof TypeError)) throw error;
  const text = error instanceof Refusal ? error.message : "The server didn't answer. What you typed is still here: try again.";
  const note = Object.assign(document.createElement("p"), { role: "alert" });
  note.append(Object.assign(document.createElement("span"), { textContent: text }));
  if (error.cause === 401) {
    const href = `/sign-in?${new URLSearchParams({ next: location.pathname + location.search })}`;
    note.append(Object.assign(document.createElement("a"), { href, textContent: "Sign in" }));
  }
  if (document.querySelector(".toasts")) return showToasts([Object.assign(note, { className: "toast error" })]);
  form.querySelector(".callout.red")?.remove();
  form.prepend(Object.assign(note, { className: "callout red" }));
}

/** Runs `work` unless the form is already being sent, and reports a failure. */
export async function attempt(form, work) {
  const key = keyOf(form);
  if (sending.has(key)) return;
  sending.add(key);
  form.setAttribute("aria-busy", "true");
  const isLeaving = await work().catch((error) => showFailure(error, form)).finally(() => sending.delete(key));
  if (isLeaving) sending.add(key);
  else form.removeAttribute("aria-busy");
}

// This listens on the window, so that it runs after any listener that cancels the submission.
addEventListener("submit", (event) => {
  const { target: form, submitter } = event;
  if (event.defaultPrevented || !form.dataset.form || submitter?.formMethod === "dialog") return;
  event.preventDefault();
  const data = new FormData(form, submitter);
  if (!form.closest("[data-gone]")) attempt(form, () => send(form, data, submitter?.getAttribute("formaction") ?? undefined));
});

document.addEventListener("form:redraw", async ({ target: form, detail: posted }) => {
  form.inert = true; // Typing now would replace the draft.
  await attempt(form, () => send(form, posted));
  form.inert = false;
  const fresh = [...document.querySelectorAll("[data-redrawn][data-pending]")].find((each) => keyOf(each) === keyOf(form));
  if (fresh) showRestored(fresh);
});

document.addEventListener("click", (event) => {
  // On a quick server, the second click of a double click would land on whatever the first one has brought up.
  const button = event.target.closest("button");
  if (event.detail > 1 && button?.type === "submit" && button.form?.dataset.form) event.preventDefault();

  const link = event.target.closest("[data-form] a[data-in-place]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  attempt(link.closest("form"), async () => {
    const page = await parsePage(await fetch(link.href));
    if (page.body.dataset.user !== document.body.dataset.user) return navigate(link.href);
    const wasRestored = document.querySelector(".restored");
    swapPage(page);
    restoreDrafts();
    if (!wasRestored) document.querySelector(".restored")?.remove(); // The person never left what they typed.
  });
});

addEventListener("click", (event) => {
  const opensNewTab = event.ctrlKey || event.metaKey || event.shiftKey;
  if (!event.defaultPrevented && !opensNewTab && event.target.closest('a[href^="/"]')) linksFollowed += 1;
});

// After a reload, only a form whose draft comes back is a second try. Pressing any other form's button is a new request.
for (const name of Object.keys(sessionStorage)) {
  if (name.startsWith("once ") && !sessionStorage.getItem(name.replace("once", "draft"))) sessionStorage.removeItem(name);
}

// Back can bring up the page as it was left, with a form that has been sent.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
