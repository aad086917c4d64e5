// Requests to the server. An error has the HTTP `status`, unless the server is out of reach.

import { redraw, state } from "./state.js";

const ANSWER_MS = 30_000;
const OTHER_DRAFT = 410;
const GONE =
  "The server does not answer. This browser keeps your edits, and saves them when you start multibox review again.";

export async function ask(action, question = {}) {
  let response, answer;
  try {
    response = await fetch(`api/${action}`, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ draft: state.draft?.id, ...question }),
      signal: AbortSignal.timeout(ANSWER_MS),
    });
    answer = await (response.headers.get("Content-Type") === "image/jpeg" ? response.blob() : response.json());
  } catch {
    throw reportOutage(GONE);
  }
  if (response.status === OTHER_DRAFT) throw reportOutage(answer.detail);
  if (state.outage) reportOutage("");
  if (!response.ok) throw Object.assign(new Error(answer.detail), { status: response.status, answer });
  return answer;
}

function reportOutage(outage) {
  state.outage = outage;
  redraw();
  return new Error(outage);
}

export async function updateSummary() {
  state.draft = await ask("summary");
  state.label ??= state.draft.classes[0]?.name;
  redraw();
}
