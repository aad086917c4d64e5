// Finds room for the names of boxes, and lets the pointer or the keyboard choose any box.
const TAG_HEIGHT = 15, TAG_PADDING = 6, MAX_COVERED = 0.3, REACH = 5;
const ruler = document.createElement("canvas").getContext("2d");
ruler.font = "11px system-ui, sans-serif";

const shared = (a, b) =>
  Math.max(Math.min(a.x + a.w, b.x + b.w) - Math.max(a.x, b.x), 0) *
  Math.max(Math.min(a.y + a.h, b.y + b.h) - Math.max(a.y, b.y), 0);

// The boxes that are showing, in the frame's pixels.
function boxesOf(frame) {
  const origin = frame.getBoundingClientRect();
  return [...frame.querySelectorAll(".mark")].filter(mark => mark.offsetParent).map(mark => {
    const { x, y, width: w, height: h } = mark.getBoundingClientRect();
    return { mark, x: x - origin.x, y: y - origin.y, w, h, room: MAX_COVERED * w * h };
  });
}

// Above, inside and below a box, from left and right, and then beside it, but never off the picture.
function spotsFor(box, width, height) {
  const w = Math.min(ruler.measureText(box.mark.textContent).width + TAG_PADDING, width), h = TAG_HEIGHT;
  const corners = [box.y - h, box.y, box.y + box.h].flatMap(y => [[box.x, y], [box.x + box.w - w, y]]);
  corners.push([box.x + box.w, box.y], [box.x - w, box.y]);
  const within = (value, max) => Math.max(Math.min(value, max), 0);
  return corners.map(([x, y]) => ({ x: within(x, width - w), y: within(y, height - h), w, h }));
}

// A name covers no other name and little of any box. Earlier boxes have the first claim.
function placeNames(figure) {
  const frame = figure.querySelector(".frame"), boxes = boxesOf(frame), taken = [];
  const { width, height } = frame.getBoundingClientRect();
  for (const box of boxes) {
    const spots = spotsFor(box, width, height);
    const free = spots.find(spot => taken.every(other => shared(spot, other) < 1)
      && boxes.every(other => shared(spot, other) <= other.room));
    if (free) {
      taken.push(free);
      for (const other of boxes) other.room = Math.max(other.room - shared(free, other), 0);
    }
    const spot = free ?? spots[0];
    box.mark.classList.toggle("crowded", !free);
    box.mark.firstChild.style.cssText = `left:${spot.x - box.x}px;top:${spot.y - box.y}px;width:${spot.w}px`;
  }
  const left = boxes.length - taken.length;
  figure.querySelector(".unnamed").textContent = left ? `Names with no room: ${left} of ${boxes.length}.` : "";
}

function makeChoosable(figure) {
  const frame = figure.querySelector(".frame"), spoken = figure.querySelector("output");
  const active = () => frame.querySelector(".active");
  const choose = (mark, text = "") => {
    active()?.classList.remove("active");
    mark?.classList.add("active");
    spoken.value = text;
  };
  const step = (boxes, by) => {
    const now = boxes.findIndex(box => box.mark === active());
    const next = now < 0 ? (by > 0 ? 0 : boxes.length - 1) : (now + by + boxes.length) % boxes.length;
    const mark = boxes[next]?.mark;
    choose(mark, mark && `${mark.textContent}, ${next + 1} of ${boxes.length}`);
  };
  // The box whose edge is nearest comes first, so that one under another can be reached.
  const under = event => {
    const origin = frame.getBoundingClientRect(), x = event.clientX - origin.x, y = event.clientY - origin.y;
    const depth = box => Math.min(x - box.x, box.x + box.w - x, y - box.y, box.y + box.h - y);
    return boxesOf(frame).filter(box => depth(box) > -REACH).sort((a, b) => Math.abs(depth(a)) - Math.abs(depth(b)));
  };
  frame.tabIndex = 0;
  frame.onpointermove = event => { if (event.pointerType === "mouse") choose(under(event)[0]?.mark); };
  frame.onpointerleave = () => { if (document.activeElement !== frame) choose(); };
  frame.onclick = event => step(under(event), 1);
  frame.onblur = () => choose();
  frame.onkeydown = event => {
    const by = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (!by || event.altKey || event.metaKey) return;
    event.preventDefault();
    step(boxesOf(frame), by);
  };
}

// Only the pictures near the window are laid out, since a page may hold hundreds.
const near = new Set();
const approach = new IntersectionObserver(entries => {
  for (const { target, isIntersecting } of entries) {
    isIntersecting ? (near.add(target), placeNames(target)) : near.delete(target);
  }
}, { rootMargin: "800px" });
const refresh = () => near.forEach(placeNames);
addEventListener("resize", refresh);
addEventListener("beforeprint", () => document.querySelectorAll(".live figure").forEach(placeNames));

for (const gallery of document.querySelectorAll(".gallery")) {
  gallery.classList.add("live");
  gallery.addEventListener("refresh", refresh);
  for (const figure of gallery.children) {
    const button = figure.querySelector(".enlarge");
    button.hidden = false;
    button.onclick = () => {
      button.textContent = figure.classList.toggle("large") ? "Shrink" : "Enlarge";
      refresh();
      figure.scrollIntoView({ block: "nearest" });
    };
    if (figure.querySelector(".mark")) makeChoosable(figure);
    approach.observe(figure);
  }
}
