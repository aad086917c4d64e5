// Runs a file from `multibox export` in onnxruntime-web. Copy this module into your own site.

import * as ort from "./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs";

/**
 * From the bytes of an ONNX file to `{classes, size, detect}`.
 *
 * `await detect(image, score)` takes an ImageBitmap, a canvas or a video element, and gives the
 * `detections` of `multibox detect --json`. Without `score`, the model's own thresholds apply.
 */
export async function loadDetector(bytes) {
  const manifest = readManifest(bytes);
  if (manifest.raw) throw new Error("A raw graph has no NMS. Export it again without --raw.");
  const { classes, size, antialias } = manifest.spec;
  const byClass = new Map(Object.entries(manifest.class_thresholds ?? {}));
  const thresholds = classes.map((name) => byClass.get(name) ?? (manifest.score_threshold ?? 0.4));
  const session = await ort.InferenceSession.create(bytes);
  if (!session.outputNames.includes("counts")) throw new Error("Export it again without --detection-output.");

  async function detect(image, score) {
    const picture = pixelsOf(image);
    const input = stretch(picture, size, antialias);
    // The graph applies the lowest threshold, which spares NMS work. Higher ones are applied below.
    const inputs = {
      images: new ort.Tensor("uint8", input, [1, size[1], size[0], 3]),
      min_score: new ort.Tensor("float32", [score ?? Math.min(...thresholds)], [1]),
    };
    // Older exports declare it in a way that onnxruntime-web does not accept.
    if (!session.inputNames.includes("min_score")) delete inputs.min_score;
    const { boxes, scores, class_ids, counts } = await session.run(inputs);
    if (counts.data[0] >= scores.dims[1]) {
      throw new Error(`The model's file holds at most ${scores.dims[1]} boxes, and there may be more. Raise the score.`);
    }
    const found = [];
    for (let row = 0; row < counts.data[0]; row++) {
      const id = Number(class_ids.data[row]);
      if (scores.data[row] <= (score ?? thresholds[id])) continue;
      const fractions = [...boxes.data.subarray(4 * row, 4 * row + 4)];
      const xyxy = fractions.map((value, i) => value * (i % 2 ? picture.height : picture.width));
      found.push({ class: classes[id], confidence: scores.data[row], xyxy });
    }
    return found;
  }
  return { classes, size, detect };
}

/** From a File or Blob to an upright ImageBitmap. As in `multibox detect`, a colour profile is ignored. */
export async function readPicture(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  const orientation = takeWebpOrientation(bytes);
  const image = await createImageBitmap(new Blob([bytes]), { colorSpaceConversion: "none" });
  if (!(orientation >= 2 && orientation <= 8)) return image;
  const { width, height } = image;
  const canvas = orientation > 4 ? new OffscreenCanvas(height, width) : new OffscreenCanvas(width, height);
  const context = canvas.getContext("2d");
  const x = [2, 3, 6, 7].includes(orientation) ? -1 : 1;
  const y = [3, 4, 7, 8].includes(orientation) ? -1 : 1;
  context.setTransform(...(orientation > 4 ? [0, y, x, 0] : [x, 0, 0, y]), canvas.width / 2, canvas.height / 2);
  context.drawImage(image, -width / 2, -height / 2);
  return canvas.transferToImageBitmap();
}

/** A WebP's EXIF orientation. Not every browser applies it, so it is reset in `bytes` and none does. */
function takeWebpOrientation(bytes) {
  const ORIENTATION = 0x0112;
  const view = new DataView(bytes.buffer);
  const word = (place) => String.fromCharCode(...bytes.subarray(place, place + 4));
  if (word(0) + word(8) !== "RIFFWEBP") return 1;
  let chunk = 12;
  while (chunk + 8 < bytes.length && word(chunk) !== "EXIF") {
    chunk += 8 + 2 * Math.ceil(view.getUint32(chunk + 4, true) / 2);
  }
  const tiff = chunk + (word(chunk + 8) === "Exif" ? 14 : 8);
  if (tiff + 8 > bytes.length) return 1;
  const little = word(tiff).startsWith("II");
  const table = tiff + view.getUint32(tiff + 4, little);
  for (let i = 0, entry = table + 2; entry + 12 <= bytes.length && i < view.getUint16(table, little); i++, entry += 12) {
    if (view.getUint16(entry, little) !== ORIENTATION) continue;
    const orientation = view.getUint16(entry + 8, little);
    view.setUint16(entry + 8, 1, little);
    return orientation;
  }
  return 1;
}

/** onnxruntime-web has no call for a model's metadata, so it is read from the file's protobuf. */
function readManifest(bytes) {
  const [METADATA_PROPS, KEY, VALUE] = [14, 1, 2];
  const text = new TextDecoder();
  for (const [number, content] of fields(bytes)) {
    const entry = new Map(number === METADATA_PROPS ? fields(content) : []);
    if (text.decode(entry.get(KEY)) === "multibox") return JSON.parse(text.decode(entry.get(VALUE)));
  }
  throw new Error("This is not an ONNX file from multibox export.");
}

/** The number and the bytes of each field that has a length. ONNX's others here are integers. */
function* fields(bytes) {
  let place = 0;
  function varint() {
    let value = 0;
    for (let scale = 1, more = true; more; scale *= 128) {
      value += (bytes[place] & 127) * scale;
      more = bytes[place++] > 127;
    }
    return value;
  }
  while (place < bytes.length) {
    const [tag, length] = [varint(), varint()];
    if (tag % 8 === 2) yield [Math.floor(tag / 8), bytes.subarray(place, (place += length))];
  }
}

/** RGBA at the picture's own size. What is transparent becomes white. */
function pixelsOf(image) {
  const [width, height] = [image.videoWidth ?? image.width, image.videoHeight ?? image.height];
  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  context.fillStyle = "white";
  context.fillRect(0, 0, width, height);
  context.drawImage(image, 0, 0, width, height);
  return context.getImageData(0, 0, width, height);
}

/** Bilinear resizing to RGB, as in training. A canvas would resize differently in each browser. */
function stretch({ data, width, height }, [across, down], antialias) {
  const result = new Uint8Array(across * down * 3);
  const columns = taps(width, across, antialias);
  const line = new Float32Array(width * 4);
  let place = 0;
  for (const rows of taps(height, down, antialias)) {
    line.fill(0);
    for (const { index, weight } of rows) {
      for (let i = 0; i < line.length; i++) line[i] += weight * data[index * line.length + i];
    }
    for (const sources of columns) {
      for (let channel = 0; channel < 3; channel++) {
        let sum = 0;
        for (const { index, weight } of sources) sum += weight * line[4 * index + channel];
        result[place++] = Math.round(sum);
      }
    }
  }
  return result;
}

/** Along one axis, the pixels that each new pixel is made of, with their weights. */
function taps(from, to, antialias) {
  const reach = antialias ? Math.max(from / to, 1) : 1;
  return Array.from({ length: to }, (_, place) => {
    const centre = ((place + 0.5) * from) / to - 0.5;
    const last = Math.min(centre + reach, from - 1);
    const near = [];
    for (let index = Math.max(Math.ceil(centre - reach), 0); index <= last; index++) {
      near.push({ index, weight: reach - Math.abs(index - centre) });
    }
    const total = near.reduce((sum, { weight }) => sum + weight, 0);
    return near.map(({ index, weight }) => ({ index, weight: weight / total }));
  });
}
