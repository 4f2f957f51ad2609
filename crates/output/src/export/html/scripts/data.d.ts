// What the program writes into a page. Times are nanoseconds.

type Kind = "command" | "user" | "kernel" | "inlined" | "stripped" | "unnamed" | "pruned";

interface Name {
  name: string;
  object: string;
  kind: Kind;
}

interface ReportData {
  /** The flags that left samples or frames out. */
  filters: string[];
  /** Whether the text of source files was asked for. */
  hasSource: boolean;
  parts: Part[];
}

interface Part {
  names: Name[];
  runs: Run[];
  threads: Thread[];
  events: EventData[];
  trust: Trust;
  /** The remedy for each reason in `trust.cut_stacks` that has one. */
  remedies: Record<string, string>;
  framePointerRemedy: string;
}

interface Run {
  name: string;
  host: string;
  command: string;
  isSaved: boolean;
  cpus: number;
  steps: Steps | null;
  /** One sample in so many has its thread, CPU and time. */
  oneIn: number;
  processes: { pid: number; name: string; start: number; end: number }[];
}

interface Steps {
  /** In decimal, as it may not fit a number. */
  first: string;
  duration: number;
  width: number;
  count: number;
}

interface Thread {
  run: number | null;
  pid: number | null;
  tid: number | null;
  name: string;
  process: string;
  isIdle: boolean;
}

type Unit = "cpu" | "time" | "count";

interface EventData {
  name: string;
  unit: Unit;
  samples: number;
  period: number;
  hasStacks: boolean;
  /** Which block holds its stacks: first whole, and then cut down to their commands. */
  block: number;
  /** Each function's total period, if stacks were pruned. */
  totals: Record<number, number> | null;
  loads: Load[];
  /** The hottest functions, the hotter first. */
  code: Code[];
}

interface Code {
  key: number;
  period: number;
  notes: string[];
  lines: CodeRow[];
  instructions: CodeRow[];
}

interface CodeRow {
  period: number;
  label: string;
  text: string;
  source: string;
  isFold: boolean;
  isInlined: boolean;
}

/** The period of each step on one CPU, without the idle task. */
interface Load {
  run: number;
  cpu: number | null;
  periods: number[];
}

interface Trust {
  samples: number;
  exact: number;
  recovered: Record<string, number>;
  unresolved: { object: string; reason: string; detail: string; remedy: string; samples: number }[];
  cut_stacks: Record<string, number>;
  missing_frame_pointers: Record<string, number>;
  lost_samples: number;
  lost_records: number;
  throttles: number;
  trace_losses: Record<string, number>;
  damage: { file: string; offset: number; bytes_lost: number; cause: string }[];
  notes: string[];
}

interface DiffData {
  filters: string[];
  sides: { inputs: string[]; warnings: string[] }[];
  events: DiffEvent[];
}

interface DiffEvent {
  name: string;
  unit: Unit;
  runs: number[];
  drift: number;
  total: Change;
  rows: (Change & { name: string; object: string })[];
  rowsLeftOut: number;
  names: string[];
  /** Depth first, with each frame's own cost. */
  frames: { name: number; depth: number; before: number; after: number }[];
}

interface Change {
  verdict: "more" | "less" | "noise";
  before: number;
  after: number;
  noise: number;
}
