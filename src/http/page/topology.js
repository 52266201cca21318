// A host's NUMA cells and its PCI devices.

import { element, gauges } from "./dom.js";
import { shareOf, usage, whole } from "./format.js";

/** @import { Cell, Pool, Topology } from "./api.js" */

/** Pages up to this size are ordinary memory. */
const LARGEST_SMALL_PAGE_KB = 64;

/** @param {Topology} topology */
export function topologyDetails({ cells, pools }) {
  const strays = pools.filter((pool) => !cells.some((cell) => cell.id === pool.numa_node));
  return [
    ...cells.flatMap((cell) => {
      const own = pools.filter((pool) => pool.numa_node === cell.id);
      return [element("h3", {}, `Cell ${cell.id}`), gauges([...cellRows(cell), ...own.map(poolRow)])];
    }),
    ...(strays.length ? [element("h3", {}, "Devices"), gauges(strays.map(poolRow))] : []),
  ];
}

/** @param {Cell} cell */
function cellRows({ memory, memory_usage, cpuset, cpu_usage, pcpuset, pinned_cpus, mempages }) {
  const rows = [
    { label: "RAM", figure: usage("memory_mb", memory_usage, memory), share: shareOf(memory_usage, memory) },
  ];
  if (cpuset.length) {
    const figure = `${whole(cpu_usage)} vCPUs on ${whole(cpuset.length)}`;
    rows.push({ label: "Shared CPUs", figure, share: shareOf(cpu_usage, cpuset.length) });
  }
  if (pcpuset.length) rows.push(row("Dedicated CPUs", pinned_cpus.length, pcpuset.length));
  for (const { size_kb, total, used, reserved } of mempages) {
    const size = size_kb >= 2 ** 20 ? `${size_kb / 2 ** 20} GiB` : `${size_kb / 1024} MiB`;
    if (size_kb > LARGEST_SMALL_PAGE_KB && total) rows.push(row(`${size} pages`, used + reserved, total));
  }
  return rows;
}

/** @param {Pool} pool */
function poolRow({ vendor_id, product_id, address, count, total, is_total_reported }) {
  const pool = row(`${vendor_id}:${product_id}${address ? ` at ${address}` : ""}`, total - count, total);
  return is_total_reported ? pool : { ...pool, figure: `${whole(count)} free` };
}

/**
 * @param {string} label
 * @param {number} used
 * @param {number} total
 */
function row(label, used, total) {
  return { label, figure: `${whole(used)} of ${whole(total)}`, share: shareOf(used, total) };
}
