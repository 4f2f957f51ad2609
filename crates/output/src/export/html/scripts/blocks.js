// Unpacking the page's data: blocks of bytes, each in pieces that are deflated and in base 64.

import { byId } from "./dom.js";

/** @param {string} piece */
function inflate(piece) {
  const text = atob(piece);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  const stream = new Response(bytes).body?.pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).bytes();
}

/** @param {string[]} packed */
async function unpack(packed) {
  const pieces = await Promise.all(packed.map(inflate));
  const block = new Uint8Array(pieces.reduce((length, piece) => length + piece.length, 0));
  let at = 0;
  for (const piece of pieces) {
    block.set(piece, at);
    at += piece.length;
  }
  return block;
}

/** The description, which is JSON, and the blocks that it refers to. */
export async function readData() {
  /** @type {string[][]} */
  const packed = JSON.parse(byId("data").textContent ?? "");
  const [description, ...blocks] = await Promise.all(packed.map(unpack));
  return { description: JSON.parse(new TextDecoder().decode(description)), blocks };
}

/** @typedef {Uint8Array | Uint16Array | Uint32Array | Float64Array} Column */

/**
 * The columns of numbers in a block, which `stacks.rs` describes.
 * @param {Uint8Array} block
 */
export function readColumns({ buffer, byteLength }) {
  const types = [Uint8Array, Uint16Array, Uint32Array, Float64Array];
  /** @type {Column[]} */
  const columns = [];
  for (let at = 0; at < byteLength; ) {
    const [width, count] = new Uint32Array(buffer, at, 2);
    columns.push(new types[Math.log2(width)](/** @type {ArrayBuffer} */ (buffer), at + 8, count));
    at += 8 + 8 * Math.ceil((width * count) / 8);
  }
  return columns;
}
