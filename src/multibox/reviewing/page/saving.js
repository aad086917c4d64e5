// The pictures that this tab has read, and the saving of their edits.
//
// A picture has its `content` ({boxes, confirmed, dismissed}) and the `version` of the file that
// this content started from. The server refuses a save if the file is no longer that version, and
// the picture then holds `theirs` until the user chooses. An edit stays in localStorage until the
// server has it.

import { ask, updateSummary } from "./server.js";
import { redraw, state } from "./state.js";

const CONFLICT = 409;
const pictures = new Map();
let sending = false;

export const unsaved = () => [...pictures.values()].filter((picture) => picture.unsaved);

export function contentOf({ boxes, state }) {
  return { boxes, confirmed: state === "confirmed" || state === "empty", dismissed: [] };
}

/** Equal for contents that a person would call the same. */
function signature({ boxes, confirmed }) {
  const rows = boxes.map(({ label, xyxy, doubt }) => [label, xyxy.map((value) => value.toFixed(1)), doubt].join());
  return JSON.stringify([confirmed, rows.sort()]);
}

/** The picture as its file now is, unless it has edits that are yet to be saved. */
export async function read(name) {
  const before = { ...pictures.get(name) };
  const stored = await ask("read", { name });
  if (!pictures.has(name)) pictures.set(name, { name, hints: null, attempts: [] });
  const picture = pictures.get(name);
  const undisturbed = !picture.unsaved && picture.version === before.version;
  if (undisturbed && picture.version !== stored.version) {
    // Steps of the history from before this point would undo somebody else's work.
    Object.assign(picture, { content: contentOf(stored), lineage: {}, hints: null });
    acknowledge(picture, stored);
  }
  return picture;
}

function acknowledge(picture, { size, state, version }) {
  Object.assign(picture, { size, state, version, attempts: [] });
}

export function setContent(picture, content) {
  picture.unsaved ||= signature(content) !== signature(picture.content);
  picture.content = content;
  if (picture.unsaved) keep(picture);
  send();
}

/** End a conflict. The next save replaces the other version. */
export function overrule(picture) {
  acknowledge(picture, picture.theirs);
  picture.theirs = null;
}

/** Save whatever waits, one request at a time. What fails is left for the next call. */
export async function send() {
  if (sending) return;
  sending = true;
  const tried = new Set();
  const waiting = () => unsaved().find((picture) => !picture.theirs && !tried.has(picture));
  let saved = false;
  for (let picture; (picture = waiting()); ) {
    if (await save(picture)) saved = true;
    else tried.add(picture);
    redraw();
  }
  sending = false;
  if (saved) await updateSummary().catch(() => {});
}

async function save(picture) {
  const { name, content, version } = picture;
  picture.attempts = [...new Set([...picture.attempts, signature(content)])];
  keep(picture);
  try {
    acknowledge(picture, await ask("save", { name, version, boxes: content.boxes, confirmed: content.confirmed }));
    Object.assign(picture, { unsaved: picture.content !== content, refusal: "" });
  } catch (error) {
    picture.refusal = error.status && error.status !== CONFLICT ? error.message : "";
    if (error.status !== CONFLICT) return false;
    const theirs = error.answer.picture;
    // An earlier save may have been written although its answer never came.
    if (picture.attempts.includes(signature(contentOf(theirs)))) acknowledge(picture, theirs);
    else dispatchEvent(new CustomEvent("conflict", { detail: Object.assign(picture, { theirs }) }));
  }
  keep(picture);
  return true;
}

// Two tabs may each hold an edit of one picture, so the key also names the tab.
const tab = crypto.randomUUID();

function keep({ name, size, state: kind, version, content, attempts, unsaved }) {
  const key = `${state.draft.id} ${tab} ${name}`;
  if (!unsaved) return localStorage.removeItem(key);
  try {
    localStorage.setItem(key, JSON.stringify({ name, size, state: kind, version, content, attempts }));
  } catch {
    // The storage is full. The edit is still in memory, and leaving the page asks first.
  }
}

/** Take over the edits that a tab could not save before it was closed or reloaded. */
export function recover() {
  for (const key of Object.keys(localStorage).filter((key) => key.startsWith(`${state.draft.id} `))) {
    const picture = { ...JSON.parse(localStorage.getItem(key)), unsaved: true, hints: null, lineage: {} };
    if (pictures.has(picture.name)) continue;
    pictures.set(picture.name, picture);
    localStorage.removeItem(key);
    keep(picture);
  }
  return send();
}
