// Runs one of promptfoo's assertions as an evalrunner grader. Written by `evalrunner import`.
//
//   promptfoo_assert.mjs TYPE [--code TEXT | --file PATH [--function NAME]] [--options JSON]
//
// The trial is in the file that EVALRUNNER_CASE names, and the grade goes to stdout. The output is only ever an
// argument of the code, never part of it.

import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { isDeepStrictEqual } from "node:util";

const AsyncFunction = (async () => {}).constructor;
const NOT_JSON = Symbol("not JSON");
// Inline code reaches modules through process.mainModule.require.
const withRequire = Object.create(process, { mainModule: { value: { require: createRequire(import.meta.url) } } });

/** The user's code threw, which fails the output. Any other error ends the program, and so is no verdict. */
class Thrown extends Error {}

const lower = (text) => text.toLowerCase();
const TEXT_CHECKS = {
  contains: (text, value) => text.includes(value),
  icontains: (text, value) => lower(text).includes(lower(value)),
  "contains-any": (text, values) => values.some((value) => text.includes(value)),
  "contains-all": (text, values) => values.every((value) => text.includes(value)),
  "icontains-any": (text, values) => values.some((value) => lower(text).includes(lower(value))),
  "icontains-all": (text, values) => values.every((value) => lower(text).includes(lower(value))),
  "starts-with": (text, value) => text.startsWith(value),
  equals: (text, value) => (typeof value === "string" ? text === value : isDeepStrictEqual(value, parse(text))),
  regex: (text, value) => new RegExp(value).test(text),
};

const [type, ...flags] = process.argv.slice(2);
const named = Object.fromEntries(flags.flatMap((flag, n) => (n % 2 ? [] : [[flag.slice(2), flags[n + 1]]])));
const top = { type, ...named, ...JSON.parse(named.options ?? "{}") };
const trial = JSON.parse(readFileSync(process.env.EVALRUNNER_CASE, "utf8"));
const context = contextOf(trial);

function contextOf({ input, vars, messages }) {
  const asked = messages.slice(0, messages.findLastIndex((message) => message.role !== "assistant") + 1);
  const given = typeof input === "object" && !Array.isArray(input) ? input : {};
  return { vars: { ...vars, ...given }, prompt: asked.length === 1 ? asked[0].content : JSON.stringify(asked, null, 2) };
}

async function grade(check, output) {
  let result;
  try {
    for (const step of check.transforms ?? []) output = await transform(step, output);
    result = await decide(check, output);
  } catch (error) {
    if (!(error instanceof Thrown)) throw error;
    result = { score: 0, passed: false, reason: error.message };
  }
  return check.weight === 0 && !check.assert ? { ...result, passed: true } : result;
}

async function decide(check, output) {
  const kind = check.type.replace(/^not-/, "");
  const negate = kind !== check.type;
  if (kind === "assert-set") return gradeSet(check, output);
  if (kind === "python") return python("assert", check, output);
  if (kind === "javascript") {
    const assertion = check.file ? await load(check) : compile(check.code.trimEnd());
    const result = await attempt(() => assertion(output, { ...context, config: check.config }, withRequire));
    return verdict(result, check.threshold, negate);
  }
  const text = typeof output === "string" ? output : JSON.stringify(output);
  const passed = (await holds(kind, check, text)) !== negate;
  const about = JSON.stringify(check.value ?? check.threshold) ?? "";
  return { score: Number(passed), passed, reason: `${check.type} ${about}`.trim() + (passed ? " holds" : " fails") };
}

function holds(kind, check, text) {
  if (kind in TEXT_CHECKS) return attempt(() => TEXT_CHECKS[kind](text, check.value));
  if (kind === "latency" || kind === "cost") {
    const amount = kind === "cost" ? trial.cost_usd : trial.latency_s;
    if (amount === null) throw new Error(`the trial's ${kind} is unknown`);
    return (kind === "cost" ? amount : amount * 1000) <= check.threshold;
  }
  const found = kind === "is-json" ? [parse(text)].filter((data) => data !== NOT_JSON) : objectsIn(text);
  return found.length > 0 && (!check.schema || python("schema", check, found));
}

async function gradeSet(set, output) {
  let [points, weights] = [0, 0];
  const failures = [];
  for (const check of set.assert) {
    const result = await grade(check, output);
    points += result.score * (check.weight ?? 1);
    weights += check.weight ?? 1;
    if (!result.passed) failures.push(result.reason);
  }
  const score = weights ? points / weights : 0;
  const passed = set.threshold === undefined ? failures.length === 0 : score >= set.threshold;
  const needed = set.threshold === undefined ? "" : `, and needs ${set.threshold}`;
  return { score, passed, reason: [`scores ${score.toFixed(2)}${needed}`, ...failures].join("; ") };
}

function verdict(result, threshold, negate) {
  if (typeof result === "boolean") {
    return { score: Number(result !== negate), passed: result !== negate, reason: `returned ${result}` };
  }
  if (Number.isFinite(result)) {
    const passed = threshold === undefined ? result > 0 : result >= threshold;
    return { score: result, passed: passed !== negate, reason: `returned ${result}` };
  }
  if (typeof result?.pass !== "boolean" || !Number.isFinite(result.score) || typeof result.reason !== "string") {
    throw new Thrown(`returned ${String(result)}, not a boolean, a number or {pass, score, reason}`);
  }
  return { score: result.score, passed: result.pass !== negate, reason: result.reason };
}

async function transform(step, output) {
  let result;
  if (step.file?.endsWith(".py")) {
    const answer = python("transform", step, output);
    if (answer.error) throw new Thrown(answer.error);
    result = answer.output;
  } else {
    const change = step.file ? await load(step) : compile(step.code);
    const prompt = { raw: context.prompt, label: context.prompt };
    result = await attempt(() => change(output, { ...context, prompt }, withRequire));
  }
  if (result === null || result === undefined) throw new Thrown("the transform returned nothing");
  return result;
}

/** Several lines are a function's body. One line is an expression, which declarations may come before. */
function compile(code) {
  const make = (body) => new AsyncFunction("output", "context", "process", body);
  if (code.includes("\n")) return make(code);
  const line = code.trim().replace(/;+$/, "");
  if (!/^(const|let|var)\s/.test(line)) return make(`return ${line}`);
  for (let end = line.lastIndexOf(";"); end > 0; end = line.lastIndexOf(";", end - 1)) {
    try {
      make(line.slice(0, end)); // throws if this semicolon is inside a string or brackets
      return make(`${line.slice(0, end)}; return ${line.slice(end + 1)}`);
    } catch {}
  }
  return make(line);
}

async function load({ file, function: name }) {
  const module = await import(pathToFileURL(resolve(file)));
  const found = name ? (module[name] ?? module.default?.[name]) : (module.default?.default ?? module.default);
  if (typeof found !== "function") throw new Error(`${file} does not export ${name ?? "a function"}`);
  return found;
}

async function attempt(run) {
  try {
    return await run();
  } catch (error) {
    throw new Thrown(String(error));
  }
}

function python(job, check, output) {
  const [program, ...script] = top.python;
  const input = JSON.stringify({ job, check, output, context });
  return JSON.parse(execFileSync(program, script, { input, encoding: "utf8", maxBuffer: Infinity }));
}

function parse(text) {
  try {
    return JSON.parse(text);
  } catch {
    return NOT_JSON;
  }
}

/** Each outermost JSON object in the text. */
function objectsIn(text) {
  const found = [];
  for (let start = text.indexOf("{"); start >= 0; start = text.indexOf("{", start + 1)) {
    const piece = balanced(text, start);
    const data = parse(piece);
    if (data === NOT_JSON) continue;
    found.push(data);
    start += piece.length - 1;
  }
  return found;
}

function balanced(text, start) {
  let depth = 0;
  for (const token of text.slice(start).matchAll(/"(?:\\.|[^"\\])*"|[{}]/g)) {
    depth += { "{": 1, "}": -1 }[token[0]] ?? 0;
    if (depth === 0) return text.slice(start, start + token.index + 1);
  }
  return "";
}

const print = process.stdout.write.bind(process.stdout);
process.stdout.write = process.stderr.write.bind(process.stderr); // for whatever the user's code logs
const data = top.parse && typeof trial.output === "string" ? parse(trial.output) : NOT_JSON;
const result = await grade(top, data === NOT_JSON ? trial.output : data);
print(JSON.stringify({ ...result, score: Math.min(Math.max(result.score, 0), 1) }), () => process.exit());
