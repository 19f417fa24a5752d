// An agent's editor and its chat share a page. Both post their forms with fetch, so that saving doesn't lose a typed
// message, and chatting doesn't lose an unsaved edit.

import { guard, isUnsaved } from "./unsaved.js";

const chat = document.getElementById("chat");
const sending = new WeakSet();

const definition = () => document.getElementById("definition");

function showWhetherSaved() {
  definition()?.toggleAttribute("data-unsaved", isUnsaved(definition()));
}

function toast(element) {
  for (const old of document.querySelectorAll(".toast:not(#offline)")) old.remove();
  document.querySelector(".toasts").append(element);
}

function showError(text) {
  toast(Object.assign(document.createElement("p"), { className: "toast error", role: "alert", textContent: text }));
}

async function read(response) {
  if (new URL(response.url).pathname === "/sign-in") throw new Error("You are signed out. Sign in from another tab, then try again.");
  return [response, new DOMParser().parseFromString(await response.text(), "text/html")];
}

/** Replaces `old` with `fresh`, and keeps its open groups, its scroll position and the focus. */
function replace(old, fresh) {
  const focused = old.contains(document.activeElement) && document.activeElement.id;
  const scrolled = old.querySelector(".scroll")?.scrollTop;
  for (const fold of old.querySelectorAll("details[id][open]")) fresh.querySelector(`#${fold.id}`)?.setAttribute("open", "");
  old.replaceWith(fresh);
  htmx.process(fresh);
  fresh.querySelector(".scroll")?.scrollTo(0, scrolled);
  const wanted = fresh.matches("[autofocus]") ? fresh : fresh.querySelector("[autofocus]");
  (wanted ?? document.getElementById(focused))?.focus({ preventScroll: true });
  wanted?.scrollIntoView({ block: "center" });
}

/** Opens a new socket. A socket follows only one run, so this is needed whenever a new run starts. */
function reconnect() {
  const socket = document.getElementById("socket");
  const fresh = Object.assign(document.createElement("div"), { id: "socket", hidden: true });
  fresh.setAttribute("ws-connect", socket.getAttribute("ws-connect"));
  htmx.swap(socket, fresh.outerHTML, { swapStyle: "outerHTML", settleDelay: 0 });
}

/** Copies into `fresh` whatever was typed into `old` while the request with `sent` was under way. */
function carryOver(old, fresh, sent) {
  for (const field of old.querySelectorAll("textarea, input[type=text]")) {
    const freshField = fresh.querySelector(`[name="${field.name}"]`);
    const before = sent.get(field.name) ?? field.value;
    if (!freshField || field.value === before) continue;
    freshField.value = field.value.startsWith(before) ? freshField.value + field.value.slice(before.length) : field.value;
  }
}

async function post(form, body) {
  const action = form.getAttribute("action");
  if (!form.matches("#composer")) return read(await fetch(action, { method: "POST", body }));
  // Streamed text is never stored. So reconnect before loading the page, or the start of the reply would be missed.
  const response = await fetch(action, { method: "POST", body, redirect: "manual" });
  if (response.type !== "opaqueredirect") return read(response);
  reconnect();
  chat.querySelector(".scroll").scrollTop = chat.querySelector(".scroll").scrollHeight;
  return read(await fetch(location.href));
}

async function send(form, submitter) {
  const card = form.closest(".ask-card");
  const part = form.closest(".decide, [data-in-place]");
  const body = new URLSearchParams(new FormData(form, submitter));
  const [response, page] = await post(form, body);
  const fresh = part && page.getElementById(part.getAttribute("id"));
  if (card && response.redirected) {
    card.remove();
    chat.querySelector("#composer .callout")?.remove();
    document.getElementById("chat-message").focus({ preventScroll: true });
  } else if (fresh) {
    carryOver(form, fresh, body);
    replace(part, fresh);
    showWhetherSaved();
  } else if (!response.ok) {
    throw new Error(page.querySelector("main [role=alert], .signed-out .lead")?.textContent ?? "The server refused that. Reload the page to see why.");
  }
  page.querySelectorAll(".toast:not(#offline)").forEach(toast);
}

async function attempt(element, work) {
  if (sending.has(element)) return;
  sending.add(element);
  try {
    await work();
  } catch (error) {
    showError(error instanceof TypeError ? "The server didn't answer. What you typed is still here: try again." : error.message);
  } finally {
    sending.delete(element);
  }
}

function beginConversation() {
  const old = chat.dataset.conversation;
  const digits = [...crypto.getRandomValues(new Uint8Array(8))].map((byte) => byte.toString(16).padStart(2, "0"));
  const key = (chat.dataset.conversation = `chat-${digits.join("")}`);
  for (const name of ["href", "action", "ws-connect", "data-address"]) {
    for (const element of document.querySelectorAll(`[${name}*="${old}"]`)) element.setAttribute(name, element.getAttribute(name).replace(old, key));
  }
  for (const selector of [".ask-cards", "#run-stream"]) chat.querySelector(selector).replaceChildren();
  chat.querySelector("#composer .callout")?.remove();
  showAddress();
  reconnect();
  document.getElementById("chat-message").focus();
}

function showAddress() {
  history.replaceState(null, "", document.body.dataset.address + location.hash);
}

// This listens on the window, so that it runs after any listener that cancels the submission.
addEventListener("submit", (event) => {
  const form = event.target;
  if (event.defaultPrevented || !form.matches("#chat form, [data-in-place]")) return;
  event.preventDefault();
  attempt(form, () => send(form, event.submitter));
});

chat.addEventListener("click", (event) => {
  const link = event.target.closest("#new-conversation, .discard");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (link.matches("#new-conversation")) return beginConversation();
  const part = link.closest(".decide");
  attempt(link, async () => {
    const fresh = (await read(await fetch(location.href)))[1].getElementById(part.id);
    if (fresh) replace(part, fresh);
    else part.closest(".ask-card").remove();
  });
});

chat.addEventListener("keydown", (event) => {
  const isPlainEnter = event.key === "Enter" && !(event.shiftKey || event.ctrlKey || event.metaKey || event.isComposing);
  // On a phone Enter doesn't send, because it is the only way to type a line break.
  if (!isPlainEnter || !event.target.matches("#chat-message") || matchMedia("(hover: none)").matches) return;
  event.preventDefault();
  event.target.form.requestSubmit();
});

document.addEventListener("input", showWhetherSaved);

guard(() => isUnsaved(definition()) || document.getElementById("chat-message").value);

showAddress();
