// A chat with a Handrail agent, through AG-UI's own client. `npm run build` bundles it for the page.
import { HttpAgent, randomUUID } from "@ag-ui/client";

const $ = (selector) => document.querySelector(selector);

// The tools that this page runs, and how they are described to the model.
const TOOLS = {
  show_order({ order_id }) {
    const rows = [...document.querySelectorAll("[data-order]")];
    const order = rows.find((row) => row.dataset.order === order_id);
    if (!order) throw new Error("The page has no such order.");
    for (const row of rows) row.open = row === order;
    return `Order ${order_id} is open on your page. ${order.querySelector("p").textContent}`;
  },
};
const tools = [
  {
    name: "show_order",
    description: "Opens one of the customer's orders on their page.",
    parameters: { type: "object", properties: { order_id: { type: "string" } }, required: ["order_id"] },
  },
];

const TITLES = { refund_order: "Refund this order?" };

const newToken = async () => (await fetch("/token", { method: "POST" })).json();
let { url, token } = await newToken();

async function fetchWithToken(address, init) {
  const send = () => fetch(address, { ...init, headers: { ...init.headers, Authorization: `Bearer ${token}` } });
  const response = await send();
  if (response.status !== 401) return response;
  ({ token } = await newToken());
  return send();
}

const agent = new HttpAgent({ url, threadId: (localStorage.thread ??= randomUUID()), fetch: fetchWithToken });
agent.subscribe({ onMessagesChanged: render });
let current = Promise.resolve();
let latest = 0;
let isBusy = false;

/** Stops listening, lets `change` add a message or return a `resume`, and talks to the agent until it needs us. */
function act(change = () => {}) {
  const turn = ++latest;
  agent.abortRun(); // This ends only the request. The agent works on.
  current = current.then(async () => {
    $("#error").textContent = "";
    await converse(change(), () => turn === latest);
    isBusy = false;
    render();
  });
}

async function converse(resume, isLatest) {
  for (let failures = 0; ; ) {
    isBusy = true;
    render();
    const end = await request(resume);
    if (!isLatest()) return;
    if (!end) {
      // The connection was cut. Any request is safe to repeat, and picks the reply up where it is.
      $("#error").textContent = "Reconnecting…";
      await new Promise((resolve) => setTimeout(resolve, Math.min(500 * 2 ** failures++, 10_000)));
      if (isLatest()) continue;
      return;
    }
    $("#error").textContent = end.type === "RUN_ERROR" ? end.message : "";
    [resume, failures] = [undefined, 0];
    if (end.outcome?.type !== "success") return;
    if (!runOpenCalls() && !waitsForStaff()) return; // A request with nothing new waits for staff's decision.
  }
}

/** Returns the event that ended the stream. The client itself takes a cut stream for a whole one. */
async function request(resume) {
  let end;
  const onEvent = ({ event }) => {
    if (event.type === "RUN_STARTED") agent.pendingInterrupts = []; // The server says again what is still open.
    if (["RUN_FINISHED", "RUN_ERROR"].includes(event.type) && event.code !== "unauthorized") end = event;
  };
  try {
    await agent.runAgent({ tools, resume }, { onEvent });
  } catch (error) {
    if (!(error.status < 500) || error.status === 429) return;
    // A refused message would be refused with every later request too, so it goes back into the field.
    if (agent.messages.at(-1)?.id === $("#text").dataset.sent) $("#text").value ||= agent.messages.pop().content;
    return error.payload;
  }
  return end?.code === "unavailable" ? undefined : end;
}

/** After a reload, an open call may have run already. These tools are harmless to repeat. */
function runOpenCalls() {
  const answered = new Set(agent.messages.map((message) => message.toolCallId));
  const open = agent.messages.flatMap((message) => message.toolCalls ?? []).filter(({ id }) => !answered.has(id));
  for (const call of open) {
    const result = { id: randomUUID(), role: "tool", toolCallId: call.id, content: "" };
    try {
      result.content = TOOLS[call.function.name](JSON.parse(call.function.arguments));
    } catch (error) {
      result.error = error.message;
    }
    agent.addMessage(result);
  }
  return open.length > 0;
}

const waitsForStaff = () => agent.messages.some((message) => message.activityType === "handrail.waiting_for_staff");

function send(text) {
  act(() => {
    agent.addMessage({ id: ($("#text").dataset.sent = randomUUID()), role: "user", content: text });
    return agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status: "cancelled" }));
  });
}

// A `resume` must cover every interrupt, so answers are collected until it does.
const answers = new Map();
function answer(interrupt, payload) {
  answers.set(interrupt.id, { interruptId: interrupt.id, status: "resolved", payload });
  const resume = agent.pendingInterrupts.map(({ id }) => answers.get(id));
  if (!resume.every(Boolean)) return render();
  answers.clear();
  act(() => resume);
}

/** Strings become text nodes, so nothing that a model writes is read as HTML. */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function interruptCard(interrupt) {
  const button = (label, payload, className = "") =>
    element("button", { className, onclick: () => answer(interrupt, payload) }, label);
  if (interrupt.reason === "input_required") {
    return element("li", { className: "choices" }, ...(interrupt.responseSchema.enum ?? []).map((x) => button(x, x)));
  }
  const facts = Object.entries(interrupt.metadata.arguments).flatMap(([name, value]) => [
    element("dt", {}, name.replaceAll("_", " ")),
    element("dd", {}, typeof value === "string" ? value : JSON.stringify(value)),
  ]);
  const buttons = [button("Confirm", { approved: true }, "primary"), button("No, thanks", { approved: false })];
  const title = element("b", {}, TITLES[interrupt.metadata.tool] ?? interrupt.message);
  return element("li", { className: "card" }, title, element("dl", {}, ...facts), ...buttons);
}

const openInterrupts = () => (isBusy ? [] : agent.pendingInterrupts.filter(({ id }) => !answers.has(id)));

function render() {
  const said = agent.messages.filter(({ role, content }) => ["user", "assistant"].includes(role) && content);
  const textOf = (content) => (typeof content === "string" ? content : content.map((x) => x.text ?? "📎").join(" "));
  $("#messages").replaceChildren(
    ...said.map(({ role, content }) => element("li", { className: role }, textOf(content))),
    ...openInterrupts().map(interruptCard),
  );
  $("#waiting").hidden = !waitsForStaff();
  $("#stop").hidden = !isBusy;
  $("#messages").scrollTop = $("#messages").scrollHeight;
}

$("form").onsubmit = (event) => {
  event.preventDefault();
  const text = $("#text").value.trim();
  const question = openInterrupts().find(({ responseSchema }) => responseSchema.type === "string" && !responseSchema.enum);
  $("#text").value = "";
  if (text) question ? answer(question, text) : send(text);
};
for (const button of document.querySelectorAll("#ideas button")) button.onclick = () => send(button.textContent);
$("#stop").onclick = () => fetchWithToken(`${url}/threads/${agent.threadId}/cancel`, { method: "POST" });
$("#new").onclick = () => {
  localStorage.removeItem("thread");
  location.reload();
};

act(); // A request with no new message loads the history, with whatever is still open.
