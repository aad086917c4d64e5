// Which picture is on show. The server says which comes next, and the tab keeps its own trail,
// so going back works after a reload, after a restart, and when the order has changed.

import { read } from "./saving.js";
import { ask } from "./server.js";
import { redraw, say, state } from "./state.js";
import { showImage } from "./view.js";

const KEPT_IMAGES = 5;
const images = new Map();
const known = new Map();
let trail = [];
let ahead = null; // A promise of the picture after the trail's end.

export const hasPrevious = () => trail.indexOf(state.picture?.name) > 0;

async function imageOf(name) {
  const image = images.get(name) ?? new Image();
  if (!image.src) {
    image.src = URL.createObjectURL(await ask("image", { name }));
    await image.decode();
  }
  images.delete(name);
  images.set(name, image);
  for (const [old, { src }] of [...images].slice(0, -KEPT_IMAGES)) {
    URL.revokeObjectURL(src);
    images.delete(old);
  }
  return image;
}

/** One that cannot be read has only its `name` and a `problem`. With no server, the last reading serves. */
async function load(name) {
  try {
    const [picture, image] = await Promise.all([read(name), imageOf(name)]);
    known.set(name, picture);
    return { picture, image };
  } catch (error) {
    if (error.status) return { picture: { name, problem: error.message } };
    if (images.has(name) && known.has(name)) return { picture: known.get(name), image: images.get(name) };
    throw error;
  }
}

async function loadUnseen(seen = trail) {
  const { name } = await ask("next", { seen });
  return name === null ? null : load(name);
}

async function addHints(picture) {
  if (!state.draft.model || picture.problem || picture.hints) return;
  picture.hints = [];
  try {
    picture.hints = await ask("hints", { name: picture.name });
  } catch {
    picture.hints = null;
  }
  redraw();
}

/** Show the picture that `find` gives. No edit is taken meanwhile, so none can hit a picture unseen. */
async function move(find) {
  if (state.moving) return;
  state.moving = true;
  redraw();
  const found = await find().catch(() => null);
  state.moving = false;
  if (!found) return redraw();
  const { picture, image } = found;
  if (!trail.includes(picture.name)) {
    trail.push(picture.name);
    ahead = null;
  }
  sessionStorage.setItem(state.draft.id, JSON.stringify({ trail, name: picture.name }));
  Object.assign(state, { picture, selected: null, hidden: false });
  showImage(image);
  say("");
  refresh().catch(() => {}); // It may have been read a while ago.
  ahead ??= loadUnseen().catch(() => null);
  ahead.then((next) => next && addHints(next.picture));
}

export async function show(name) {
  if (name !== state.picture?.name) await move(() => load(name));
}

/** Show the first picture that has this text in its name. */
export function search(text) {
  return move(async () => {
    const [name] = await ask("find", { name: text });
    if (name === undefined) say(`No picture has “${text}” in its name.`);
    return name === undefined || name === state.picture?.name ? null : load(name);
  });
}

export async function previous() {
  if (hasPrevious()) await show(trail[trail.indexOf(state.picture.name) - 1]);
}

export async function next() {
  const name = trail[trail.indexOf(state.picture?.name) + 1];
  if (name !== undefined) return show(name);
  await move(async () => {
    const found = (await ahead) ?? (await loadUnseen());
    if (!found) say("This is the last picture.");
    return found;
  });
}

/** On to a picture that is not confirmed. At the end, that is one which was passed over. */
export async function advance() {
  const here = state.picture.name;
  const later = trail.slice(trail.indexOf(here) + 1).find((name) => !known.get(name)?.content.confirmed);
  if (later !== undefined) return show(later);
  const ifOpen = (found) => (found && !found.picture.content?.confirmed ? found : null);
  await move(async () => {
    const found = ifOpen((await ahead) ?? (await loadUnseen())) ?? ifOpen(await loadUnseen([here]));
    if (!found) say("No picture is left to confirm.");
    return found;
  });
}

/** Begin where this tab was, or else with the first picture. */
export async function resume() {
  const place = JSON.parse(sessionStorage.getItem(state.draft.id));
  trail = place?.trail ?? [];
  await (place ? show(place.name) : next());
}

/** Take up what another tab or program has changed in the picture on show. */
export async function refresh() {
  const { picture } = state;
  if (picture.problem) return;
  const { lineage } = picture;
  await read(picture.name);
  addHints(picture);
  if (picture.lineage === lineage || picture !== state.picture) return;
  state.selected = null;
  say("This picture was changed in another tab or program. The page now shows that version.");
}
