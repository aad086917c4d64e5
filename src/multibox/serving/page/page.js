const $ = (id) => document.getElementById(id);
const WEBCAM_SIDE = 960;
const HEALTH_MS = 3000;
const STALE_MS = 5000;
const ANSWER_MS = 90_000;

let token = "";
let classes = [];
// What the server last said of itself, as text, so that a restart with other settings shows.
let described = null;
let scoreChosen = false;
let picture = null;
let camera = null;
// Whatever the user does next makes the answers that are still on their way stale.
let turn = 0;

const sleep = (ms) => new Promise((done) => setTimeout(done, ms));

function say(text, problem = false) {
  $("status").textContent = text;
  $("status").classList.toggle("problem", problem);
}

async function ask(path, ms, options = {}) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const fail = (error) => {
    throw new Error(error.name === "TimeoutError" ? "The server does not answer." : "The server cannot be reached.");
  };
  const response = await fetch(path, { ...options, headers, signal: AbortSignal.timeout(ms) }).catch(fail);
  if (response.ok) return response.json().catch(fail);
  const { detail } = await response.json().catch(() => ({}));
  const message = response.status === 401 ? "Give the server's token first." : detail;
  throw Object.assign(new Error(message ?? `The server answered ${response.status}.`), { busy: response.status === 503 });
}

function detect(body, settings = {}) {
  // Until the slider is moved, the server's own thresholds apply, which may differ by class.
  const query = new URLSearchParams(scoreChosen ? { ...settings, score: $("score").value } : settings);
  return ask(`detect?${query}`, ANSWER_MS, { method: "POST", body });
}

async function describeModel() {
  const asked = token;
  const health = await ask("health", 2 * STALE_MS).catch((error) => ({ problem: error.message }));
  if (asked !== token || described === JSON.stringify(health)) return;
  described = JSON.stringify(health);
  $("login").hidden = Boolean(health.model || health.problem);
  classes = health.classes ?? [];
  const summary = classes.length > 6 ? `${classes.length} classes` : classes.join(", ");
  $("model").textContent = health.model ? `${health.name}: ${summary}.` : "";
  $("model").title = classes.join(", ");
  if (!health.model) return clear(health.problem ?? (token && "That is not the server's token."));
  if (!scoreChosen) $("least").value = $("score").value = health.score;
  if ($("status").classList.contains("problem")) say("");
  showPicture(picture);
}

function mark(kind, found) {
  const element = Object.assign(document.createElement("div"), { className: kind });
  element.style.setProperty("--tint", `hsl(${42 + 137.5 * classes.indexOf(found.class)} 100% 68%)`);
  element[kind === "box" ? "title" : "textContent"] = `${found.class} ${found.confidence.toFixed(2)}`;
  return element;
}

/** Best first, each label takes a free corner of its box. One that finds none is left to the box's tooltip. */
function placeLabels() {
  const { clientWidth, clientHeight } = $("frame");
  const boxes = [...$("boxes").children].reverse();
  // Everything is measured before anything moves, so that the browser lays the page out once.
  const measured = [...$("labels").children].map((label, i) => {
    const { offsetLeft: x, offsetTop: y, offsetWidth: width, offsetHeight: height } = boxes[i];
    const [w, h] = [label.offsetWidth, label.offsetHeight];
    const places = [x, x + width - w].flatMap((left) =>
      [y - h, y, y + height - h, y + height].map((top) => ({
        x: Math.max(Math.min(left, clientWidth - w), 0),
        y: Math.max(Math.min(top, clientHeight - h), 0),
        w,
        h,
      })),
    );
    return { label, places };
  });
  const taken = [];
  const apart = (a, b) => a.x >= b.x + b.w || b.x >= a.x + a.w || a.y >= b.y + b.h || b.y >= a.y + a.h;
  for (const { label, places } of measured) {
    const free = places.find((place) => taken.every((other) => apart(place, other)));
    label.style.visibility = free ? "" : "hidden";
    if (!free) continue;
    taken.push(free);
    Object.assign(label.style, { left: `${free.x}px`, top: `${free.y}px` });
  }
}

/** Boxes are only ever drawn over the very pixels that they were found in. */
function show({ width, height, detections }, image) {
  Object.assign($("picture"), { width: image.width, height: image.height }).getContext("2d").drawImage(image, 0, 0);
  $("frame").style.setProperty("--shape", width / height);
  const boxes = detections.map((found) => {
    const [box, [x0, y0, x1, y1]] = [mark("box", found), found.xyxy];
    box.style.inset = [y0 / height, 1 - x1 / width, 1 - y1 / height, x0 / width].map((v) => `${100 * v}%`).join(" ");
    return box;
  });
  $("boxes").replaceChildren(...boxes.reverse());
  $("labels").replaceChildren(...detections.map((found) => mark("label", found)));
  $("drop").hidden = true;
  $("frame").hidden = false;
  placeLabels();
  const counts = new Map();
  for (const found of detections) counts.set(found.class, (counts.get(found.class) ?? 0) + 1);
  say(`Found ${[...counts].map(([name, count]) => `${count} ${name}`).join(", ") || "nothing"}.`);
}

function removeBoxes(status, problem = false) {
  $("boxes").replaceChildren();
  $("labels").replaceChildren();
  say(status, problem);
}

function clear(problem = "") {
  turn++;
  camera?.getTracks().forEach((track) => track.stop());
  camera = $("video").srcObject = null;
  $("webcam").textContent = "Turn on the webcam";
  $("frame").hidden = true;
  $("drop").hidden = false;
  removeBoxes(problem, true);
}

async function showPicture(file) {
  if (!file) return;
  if (file !== picture) clear();
  picture = file;
  const mine = ++turn;
  removeBoxes("Looking…");
  try {
    // Browsers cannot show every file, and turn some differently, so the server sends its own view.
    const answer = await detect(file, { preview: true });
    const image = Object.assign(new Image(), { src: answer.preview });
    await image.decode();
    if (mine === turn) show(answer, image);
  } catch (error) {
    if (mine === turn) clear(error.message);
  }
}

async function watchWebcam() {
  clear();
  picture = null;
  const mine = turn;
  const video = $("video");
  const canvas = document.createElement("canvas");

  /** Awaits a step. If that takes long, the boxes no longer tell what is before the camera. */
  function patiently(step, complaint) {
    const timer = setTimeout(() => mine === turn && removeBoxes(complaint, true), STALE_MS);
    return step.finally(() => clearTimeout(timer));
  }

  try {
    if (!navigator.mediaDevices) throw new Error("Browsers allow the webcam only on localhost or over HTTPS.");
    const stream = await navigator.mediaDevices.getUserMedia({ video: true }).catch((error) => {
      throw new Error(`The webcam cannot be used: ${error.message}.`);
    });
    if (mine !== turn) return stream.getTracks().forEach((track) => track.stop());
    camera = video.srcObject = stream;
    stream.getVideoTracks()[0].onended = () => mine === turn && clear("The webcam was disconnected.");
    $("webcam").textContent = "Turn off the webcam";
    await video.play();
    // One frame is on its way at a time, so a slow server gets fewer frames and none grows stale.
    while (mine === turn) {
      const scale = Math.min(WEBCAM_SIDE / Math.max(video.videoWidth, video.videoHeight), 1);
      [canvas.width, canvas.height] = [video.videoWidth * scale, video.videoHeight * scale];
      canvas.getContext("2d").drawImage(video, 0, 0, canvas.width, canvas.height);
      const frame = await new Promise((done) => canvas.toBlob(done, "image/jpeg", 0.85));
      try {
        const answer = await patiently(detect(frame), "Waiting for the server…");
        if (mine === turn) show(answer, canvas);
      } catch (error) {
        if (!error.busy) throw error;
        if (mine === turn) removeBoxes("The server is busy.", true);
        await sleep(1000);
      }
      await patiently(new Promise((done) => video.requestVideoFrameCallback(done)), "The webcam sends no pictures.");
    }
  } catch (error) {
    if (mine === turn) clear(error.message);
  }
}

$("choose").onclick = $("drop").onclick = () => $("file").click();
$("file").onchange = () => {
  showPicture($("file").files[0]);
  $("file").value = "";
};
$("webcam").onclick = () => (camera ? clear() : watchWebcam());
$("score").oninput = () => {
  scoreChosen = true;
  $("least").value = $("score").value;
};
$("score").onchange = () => showPicture(picture);
$("login").onsubmit = (event) => {
  event.preventDefault();
  token = $("token").value.trim();
  described = null;
  describeModel();
};
document.onpaste = (event) => showPicture(event.clipboardData.files[0]);
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop") showPicture(event.dataTransfer.files[0]);
};
new ResizeObserver(placeLabels).observe($("frame"));
for (;;) {
  await describeModel();
  await sleep(HEALTH_MS);
}
