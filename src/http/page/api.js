// The worker's JSON API, as docs/dashboard.md describes it. Only the fields that the page reads are typed.

import { shown } from "./place.js";

/** @typedef {"up" | "disabled" | "failing" | "silent" | "down"} HostState */

/** @typedef {{kind: string, zone_path?: string[], what: string, cure: string}} Problem */

/**
 * @typedef {object} Totals
 * @property {Record<HostState, number>} hosts
 * @property {number} instances
 * @property {number} waiting
 * @property {number} evicting
 * @property {number} evacuating
 * @property {number} overdue_claims
 * @property {Record<string, number>} leases
 * @property {{name: string, allocated: number, capacity: number}[]} resources
 */

/**
 * @typedef {object} Overview
 * @property {string} version
 * @property {string} zone
 * @property {boolean} ready
 * @property {string} health
 * @property {Problem[]} problems
 * @property {Totals} tree
 * @property {Record<string, number>} events
 * @property {Record<string, boolean>} children
 * @property {Record<string, number>} refusals
 * @property {{journal_lag_seconds: number, disagreements: number}} worker
 */

/**
 * @typedef {object} Hosts
 * @property {string[]} name
 * @property {(string | null)[]} node
 * @property {HostState[]} state
 * @property {string[][]} aggregates
 * @property {number[]} instances
 * @property {{name: string, allocated: (number | null)[], capacity: (number | null)[]}[]} resources
 */

/** @typedef {{used: number, limit: number | null}} Meter */

/**
 * @typedef {object} HostDetail
 * @property {string} host
 * @property {string | null} node
 * @property {HostState} state
 * @property {string[]} zone_path
 * @property {string | null} disabled_reason
 * @property {string} [driver_error]
 * @property {number} instances
 * @property {Lease[]} bookings
 * @property {number | null} report_age_s
 * @property {string | null} host_ip
 * @property {Meter | null} memory_mb
 * @property {Meter | null} vcpus
 * @property {Meter | null} disk_gb
 * @property {Record<string, Meter>} resources
 * @property {string[]} aggregates
 * @property {number} failed_builds
 * @property {{hypervisor_type: string | null, traits: string[]}} platform
 * @property {Topology} [topology]
 * @property {Guest[]} guests
 */

/** @typedef {{cells: Cell[], pools: Pool[]}} Topology */

/**
 * @typedef {object} Cell
 * @property {number} id
 * @property {number[]} cpuset
 * @property {number[]} pcpuset
 * @property {number[]} pinned_cpus
 * @property {number} cpu_usage
 * @property {number} memory
 * @property {number} memory_usage
 * @property {{size_kb: number, total: number, used: number, reserved: number}[]} mempages
 */

/**
 * @typedef {object} Pool
 * @property {string} vendor_id
 * @property {string} product_id
 * @property {string} [address]
 * @property {number} [numa_node]
 * @property {number} count
 * @property {number} total
 * @property {boolean} [is_total_reported]
 */

/**
 * @typedef {object} Guest
 * @property {string} id
 * @property {string | null} name
 * @property {string | null} project_id
 * @property {string | null} flavor
 * @property {{memory_mb: number} | null} size
 * @property {string | null} state
 * @property {string} [task]
 * @property {string} tenure
 */

/** @typedef {{message: string}} Failure */

/**
 * @typedef {object} Server
 * @property {string} id
 * @property {string | null} name
 * @property {string} host
 * @property {string[]} zone_path
 * @property {string | null} state
 * @property {string} [task]
 * @property {string[]} fixed_ips
 * @property {Failure} [failure]
 * @property {{action: string, failure?: Failure}[]} [actions]
 * @property {{destination: string, failure?: Failure}} [last_move]
 * @property {{place: number, lacks: string}} [waiting]
 */

/**
 * @typedef {object} Spec
 * @property {{memory_mb: number, vcpus: number, disk_gb: number}} size
 * @property {{name?: string, extra_specs?: Record<string, string>}} [flavor]
 * @property {string} [image]
 * @property {string} [project]
 * @property {string} [zone]
 * @property {string} [group]
 * @property {string} [lease_id]
 * @property {number} [priority]
 * @property {boolean} [is_preemptible]
 * @property {Record<string, string>} [image_properties]
 * @property {Record<string, string[]>} [hints]
 */

/**
 * @typedef {object} Shown
 * @property {string} subject
 * @property {string} id
 * @property {Server[]} instances
 * @property {Server[]} failed
 * @property {Spec | null} spec
 * @property {string | null} why_there
 * @property {string | null} refusal
 * @property {string[]} unanswered
 * @property {Entry[]} history
 */

/**
 * @typedef {object} Match
 * @property {string} kind
 * @property {string} id
 * @property {string | null} name
 * @property {string | null} host
 * @property {string[]} zone_path
 * @property {boolean} is_exact
 */

/** @typedef {{matches: Match[], total: number, unanswered: string[]}} Matches */

/**
 * @typedef {object} Sample
 * @property {number} time_ms
 * @property {number} placed_per_second
 * @property {number} refused_per_second
 * @property {number} gone_per_second
 * @property {number | null} p50_seconds
 * @property {number | null} p99_seconds
 */

/**
 * @typedef {object} Entry
 * @property {number} number
 * @property {number} age_seconds
 * @property {string | null} action
 * @property {string} kind
 * @property {string | null} request_id
 * @property {string | null} instance
 * @property {number} count
 * @property {string | null} name
 * @property {string | null} flavor
 * @property {string | null} project_id
 * @property {string | null} host
 * @property {string | null} zone
 * @property {string} explanation
 */

/**
 * @typedef {object} Branch
 * @property {string} name
 * @property {string} health
 * @property {{waiting: number, overdue: number}} handed
 * @property {string | null} problem
 * @property {Survey | null} zone
 */

/**
 * @typedef {object} Survey
 * @property {string} name
 * @property {number} hosts
 * @property {{memory_mb: number, vcpus: number}} free
 * @property {Totals} totals
 * @property {Problem[]} problems
 * @property {Branch[]} children
 */

/** @typedef {{tree: Survey, served: string[]}} Zones */

/**
 * @typedef {object} Lease
 * @property {string} id
 * @property {string | null} name
 * @property {string | null} project_id
 * @property {string} kind
 * @property {string} state
 * @property {number} count
 * @property {string | null} flavor
 * @property {string[]} hosts
 * @property {string[]} zone_path
 * @property {boolean} at_risk
 * @property {number} duration
 * @property {string | null} expected_start
 * @property {{start: string, end: string}[]} periods
 */

/** @typedef {{now: string, total: number, leases: Lease[], unanswered: string[]}} Calendar */

/**
 * @typedef {object} Answers
 * @property {Overview} overview
 * @property {Hosts} hosts
 * @property {{nodes: HostDetail[]}} host
 * @property {Matches} search
 * @property {Shown} instance
 * @property {{samples: Sample[]}} series
 * @property {{entries: Entry[]}} history
 * @property {Calendar} leases
 * @property {Zones} zones
 */

const TOKEN_KEY = "zonecast-token";
const PATIENCE_MS = 15_000;

/** The server answered, with an error. */
export class Refused extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN_KEY) !== null;

/** @param {string | null} token */
export function setToken(token) {
  if (token === null) sessionStorage.removeItem(TOKEN_KEY);
  else sessionStorage.setItem(TOKEN_KEY, token);
}

/**
 * Asks about the zone that is shown.
 * @template {keyof Answers} Name
 * @param {Name} name
 * @param {Record<string, string>} parameters
 * @param {AbortSignal} signal
 * @returns {Promise<Answers[Name]>}
 */
export async function get(name, parameters, signal) {
  const [zone, token] = [shown("zone"), sessionStorage.getItem(TOKEN_KEY)];
  const response = await fetch(
    `api/v1/${name}?${new URLSearchParams({ ...parameters, ...(zone && { zone }) })}`,
    {
      headers: token === null ? {} : { Authorization: `Bearer ${token}` },
      signal: AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]),
    },
  );
  const answer = await response.json();
  if (!response.ok) throw new Refused(response.status, answer.error);
  return answer;
}
