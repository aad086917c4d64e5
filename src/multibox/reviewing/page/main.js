// Starts the page, and keeps it in step with the server.

import { shownBoxes } from "./edits.js";
import { refresh, resume, show } from "./navigation.js";
import { drawPanels } from "./panels.js";
import { pointer } from "./pointer.js";
import { recover, send, unsaved } from "./saving.js";
import { updateSummary } from "./server.js";
import { $, state } from "./state.js";
import { drawStage } from "./view.js";

const POLL_MS = 2000;

addEventListener("redraw", () => {
  const boxes = shownBoxes();
  if (!boxes.includes(state.selected)) state.selected = null;
  drawStage(boxes, pointer.hovered, pointer.drag);
  drawPanels();
  $("stage").ariaBusy = state.moving || !state.picture;
});

addEventListener("conflict", ({ detail }) => state.picture && show(detail.name));
addEventListener("beforeunload", (event) => unsaved().length && event.preventDefault());

/** This is also how the page notices that the server has gone, and that it is back. */
async function catchUp() {
  try {
    await updateSummary();
    if (state.picture) {
      await send();
      await refresh();
    } else {
      await recover();
      await resume();
      const conflict = unsaved().find((picture) => picture.theirs);
      if (conflict) await show(conflict.name);
    }
  } catch (error) {
    if (!state.outage && !error.status) throw error;
  }
}

addEventListener("focus", () => state.picture && catchUp());

for (;;) {
  if (!document.hidden || !state.picture || unsaved().length) await catchUp().catch(reportError);
  await new Promise((wake) => setTimeout(wake, POLL_MS));
}
