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

/** Reads a block of LEB128 numbers. */
export class NumberReader {
  /** @param {Uint8Array} bytes */
  constructor(bytes) {
    this.bytes = bytes;
    this.at = 0;
  }

  /**
   * @template {Int32Array | Float64Array} Column
   * @param {Column} column
   */
  fill(column) {
    const { bytes } = this;
    let { at } = this;
    for (let index = 0; index < column.length; index++) {
      let byte = bytes[at++];
      let value = byte & 127;
      for (let scale = 128; byte > 127; scale *= 128) {
        byte = bytes[at++];
        value += (byte & 127) * scale;
      }
      column[index] = value;
    }
    this.at = at;
    return column;
  }
}
