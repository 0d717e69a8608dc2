// Pictures in messages.
import { element } from "./dom.js";

// Each request carries every image of its chat, and may have 32 MiB.
const MOST_BYTES = 2 << 20;
const MOST_SIDE = 2560;
const SERVER_TYPES = ["image/png", "image/jpeg", "image/webp"];

const dataUrl = (blob) =>
  new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), {
      onload: () => resolve(reader.result),
      onerror: () => reject(reader.error),
    });
    reader.readAsDataURL(blob);
  });

/** A file as a data URL. One that is large, or of a type that the server cannot read, becomes a JPEG. */
export async function readImage(file) {
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Error("it is not an image that this browser can read");
  });
  try {
    if (SERVER_TYPES.includes(file.type) && file.size <= MOST_BYTES) return await dataUrl(file);
    const scale = Math.min(1, MOST_SIDE / Math.max(bitmap.width, bitmap.height));
    const [width, height] = [bitmap.width, bitmap.height].map((side) =>
      Math.max(1, Math.round(side * scale)),
    );
    const canvas = element("canvas", { width, height });
    const pen = Object.assign(canvas.getContext("2d"), { fillStyle: "white", imageSmoothingQuality: "high" });
    pen.fillRect(0, 0, width, height); // As the server does behind what is transparent.
    pen.drawImage(bitmap, 0, 0, width, height);
    return canvas.toDataURL("image/jpeg", 0.92);
  } finally {
    bitmap.close();
  }
}

/** An imported chat may name an image on some host. That is shown as its address, and not fetched. */
export function picture(url) {
  if (/^data:/i.test(url)) return element("img", { src: url, alt: "Attached image" });
  return element("span", { class: "address" }, `Image: ${url}`);
}
