// Everything around the picture: its state, the notices, the classes and the two text fields.

import { COMMANDS, isAvailable } from "./commands.js";
import { chooseClass, isQuestion, questions } from "./edits.js";
import { search } from "./navigation.js";
import { unsaved } from "./saving.js";
import { ask, updateSummary } from "./server.js";
import { $, element, plural, say, state } from "./state.js";
import { tagOf, view } from "./view.js";

let listed = "";

/** Text that is already there is left, so that screen readers do not repeat it. */
function write(id, text, kind = null) {
  if ($(id).textContent !== text) $(id).textContent = text;
  if (kind !== null) $(id).className = `badge ${kind}`;
}

function notice(id, text) {
  write(id, text);
  $(id).hidden = !text;
}

function drawState() {
  const { name = "", content, problem = "", state: stored } = state.picture ?? {};
  write("name", ($("name").title = name));
  notice("unreadable", problem);
  if (content?.confirmed) write("state", content.boxes.length ? "Confirmed" : "Empty", "good");
  else write("state", !content ? "" : stored === "model" ? "Model-labelled" : "Not confirmed", "");
}

function drawSaving() {
  const waiting = unsaved();
  const refused = waiting.find((picture) => picture.refusal);
  const conflict = waiting.find((picture) => picture.theirs);
  if (conflict) write("saving", "Conflict", "bad");
  else if (!waiting.length) write("saving", "Saved", "");
  else if (refused || state.outage) write("saving", `${plural(waiting.length, "picture")} not saved`, "bad");
  else write("saving", "Saving…", "");
  const elsewhere = conflict && !state.picture?.theirs && `${conflict.name} is not saved. Go back to it, and choose a version.`;
  notice("trouble", state.outage || (refused && `Not saved: ${refused.refusal}`) || elsewhere || "");
  $("conflict").hidden = !state.picture?.theirs;
}

function prompt() {
  const { selected, picture } = state;
  if (!picture?.content) return "";
  if (state.hidden) return "The boxes are hidden. H shows them.";
  if (selected) return `${tagOf(selected)}${!isQuestion(selected) && selected.score !== null ? ` ${selected.score.toFixed(2)}` : ""}`;
  const open = questions();
  const hints = open.filter((box) => box.advice).length;
  const counts = [[open.length - hints, "doubt"], [hints, "suggestion"]].filter(([count]) => count);
  if (open.length) return `${counts.map((pair) => plural(...pair)).join(" and ")}. J goes through them. Confirming drops those that are left.`;
  return picture.content.boxes.length ? "If every object has its box, confirm." : "Drag a box around each object, or mark the picture as empty.";
}

function listClasses(classes) {
  const row = ({ name, colour }, index) => {
    const key = element("kbd", {}, index < 10 ? `${(index + 1) % 10}` : "");
    const button = element("button", { onclick: () => chooseClass(name) }, key, element("span", {}, name), element("small"));
    button.style.setProperty("--tint", colour);
    return button;
  };
  $("classes").replaceChildren(...classes.map(row));
}

function drawClasses() {
  const { classes } = state.draft;
  if (listed !== (listed = JSON.stringify(classes))) listClasses(classes);
  write("whose", state.selected ? "Class of the selected box" : "Class of the next box");
  const labels = state.picture?.content?.boxes.filter((box) => !box.doubt) ?? [];
  classes.forEach(({ name }, index) => {
    const button = $("classes").children[index];
    button.ariaPressed = name === (state.selected?.label ?? state.label);
    button.lastChild.textContent = labels.filter((box) => box.label === name).length || "";
  });
}

function drawDraft() {
  const { name, confirmed, pictures, failures, command } = state.draft;
  document.title = `${name} – multibox review`;
  write("count", `${confirmed.toLocaleString("en")} of ${plural(pictures, "picture")} confirmed`);
  Object.assign($("progress"), { max: pictures, value: confirmed });
  write("command", command);
  $("done").hidden = confirmed < pictures || unsaved().length > 0;
  $("failures").hidden = !failures.length;
  const [summary, list] = $("failures").children;
  if (list.children.length === failures.length) return;
  summary.textContent = `${failures.length} could not be read`;
  list.replaceChildren(...failures.map((failure) => element("li", {}, failure)));
}

export function drawPanels() {
  drawSaving();
  notice("note", state.note);
  for (const button of document.querySelectorAll("[data-command]")) {
    button.disabled = !isAvailable(COMMANDS[button.dataset.command]);
  }
  write("remove", isQuestion(state.selected) ? "Reject" : "Delete");
  write("zoom", `${Math.round(100 * view.scale)}%`);
  write("prompt", prompt());
  if (!state.draft) return;
  drawState();
  drawClasses();
  drawDraft();
}

function onSubmit(id, act) {
  const [input] = $(id).elements;
  $(id).addEventListener("submit", (event) => {
    event.preventDefault();
    const text = input.value.trim();
    input.value = "";
    input.blur();
    if (text) act(text).catch((error) => error.status && say(error.message));
  });
}

onSubmit("typed", async (text) => {
  if (state.draft.classes.some(({ name }) => name === text)) return chooseClass(text);
  if (!confirm(`Add the class “${text}”?`)) return;
  const { selected } = state;
  const { name } = await ask("class", { name: text });
  await updateSummary();
  if (state.selected === selected) chooseClass(name);
});

// The rest of a class's name is filled in, and selected so that typing replaces it.
$("typed").addEventListener("input", ({ target, inputType }) => {
  const typed = target.value.toLowerCase();
  const names = state.draft.classes.map(({ name }) => name).filter((name) => name.toLowerCase().startsWith(typed));
  if (inputType !== "insertText" || !names.length) return;
  [target.value] = names.sort((a, b) => a.length - b.length);
  target.setSelectionRange(typed.length, target.value.length);
});

onSubmit("find", search);

$("find").addEventListener("input", async ({ target }) => {
  const names = await ask("find", { name: target.value }).catch(() => []);
  $("matches").replaceChildren(...names.map((value) => element("option", { value })));
});

for (const [keys, meaning] of Object.values(COMMANDS).flatMap(({ help }) => (help ? [help] : []))) {
  const caps = keys.match(/(Shift )?\S+/g).flatMap((key) => [element("kbd", {}, key), " "]);
  $("keys").append(element("dt", {}, ...caps), element("dd", {}, meaning));
}
