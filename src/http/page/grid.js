// Where each host of the heat map goes: bands of square cells, as large as still fit.

/** @import { Host } from "./fleet.js" */

/**
 * @typedef {{label: string, hosts: Host[]}} Band
 * @typedef {{row: number, column: number}} Cell
 */

/** From one cell to the next. Below the least, a cell could not be pointed at, so the map grows instead. */
const PITCH = { least: 5, most: 48 };
const WANTED_HEIGHT = 380;
const BAND_GAP = 6;
export const LABEL_HEIGHT = 14;

export class Grid {
  /** @type {{top: number, label: string, hosts: Host[]}[]} Only a band's first row has a label. */
  rows = [];
  height = 0;

  /**
   * @param {Band[]} bands
   * @param {number} width
   * @param {number} labelWidth That of the longest label.
   */
  constructor(bands, width, labelWidth) {
    this.left = bands.length > 1 ? Math.ceil(Math.min(labelWidth + 12, width / 5)) : 0;
    const columnsAt = (/** @type {number} */ pitch) => Math.max(1, Math.floor((width - this.left) / pitch));
    const heightAt = (/** @type {number} */ pitch, /** @type {Band} */ band) =>
      Math.max(LABEL_HEIGHT, Math.ceil(band.hosts.length / columnsAt(pitch)) * pitch) + BAND_GAP;
    const fits = (/** @type {number} */ pitch) =>
      bands.reduce((sum, band) => sum + heightAt(pitch, band), 0) <=
      Math.max(WANTED_HEIGHT, bands.length * 24);

    this.pitch = PITCH.most;
    while (this.pitch > PITCH.least && !fits(this.pitch)) this.pitch--;
    const columns = columnsAt(this.pitch);
    for (const band of bands) {
      for (let first = 0; first < band.hosts.length; first += columns) {
        const top = this.height + (first / columns) * this.pitch;
        this.rows.push({
          top,
          label: first ? "" : band.label,
          hosts: band.hosts.slice(first, first + columns),
        });
      }
      this.height += heightAt(this.pitch, band);
    }
  }

  /**
   * @param {number} x
   * @param {number} y
   * @returns {Host | undefined}
   */
  hostAt(x, y) {
    const row = this.rows.find(({ top }) => y >= top && y < top + this.pitch);
    return row?.hosts[Math.floor((x - this.left) / this.pitch)];
  }

  /**
   * @param {(host: Host) => boolean} isIt
   * @returns {(Cell & {host: Host, x: number, y: number}) | undefined}
   */
  find(isIt) {
    for (const [row, { hosts, top }] of this.rows.entries()) {
      const column = hosts.findIndex(isIt);
      const host = hosts[column];
      if (host) return { row, column, host, x: this.left + column * this.pitch, y: top };
    }
    return undefined;
  }

  /**
   * The host that a key leads to. Left and right run on from row to row.
   * @param {Cell} from
   * @param {string} key
   * @returns {Host | undefined}
   */
  step({ row, column }, key) {
    const hostsOf = (/** @type {number} */ at) => this.rows[at]?.hosts ?? [];
    const nearest = (/** @type {number} */ rows) => {
      const hosts = hostsOf(Math.max(0, Math.min(row + rows, this.rows.length - 1)));
      return hosts[column] ?? hosts.at(-1);
    };
    const moves = new Map([
      ["ArrowLeft", hostsOf(row)[column - 1] ?? hostsOf(row - 1).at(-1) ?? nearest(0)],
      ["ArrowRight", hostsOf(row)[column + 1] ?? hostsOf(row + 1)[0] ?? nearest(0)],
      ["ArrowUp", nearest(-1)],
      ["ArrowDown", nearest(1)],
      ["PageUp", nearest(-10)],
      ["PageDown", nearest(10)],
      ["Home", hostsOf(0)[0]],
      ["End", hostsOf(this.rows.length - 1).at(-1)],
    ]);
    return moves.get(key);
  }
}
