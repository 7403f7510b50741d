// `node - FOLDER`, in a repository: reads V8's and Istanbul's reports from FOLDER, and prints a list with an entry for
// each report, which gives the lines that ran in each of the repository's files.
const fs = require("node:fs");
const path = require("node:path");
const { SourceMap } = require("node:module");
const { fileURLToPath } = require("node:url");

function relative(address) {
  const file = path.relative(".", address.startsWith("file:///") ? fileURLToPath(address) : address);
  const isOwn = !/^\.\.\/|(^|\/)node_modules\//.test(file) && fs.statSync(file, { throwIfNoEntry: false })?.isFile();
  return isOwn ? file : "";
}

// A line ran if the innermost statement around it did.
function readIstanbul(report, add) {
  for (const [address, { statementMap, s: counts }] of Object.entries(report)) {
    const size = ([, { start, end }]) => end.line - start.line;
    const file = relative(address);
    const ran = new Map();
    for (const entry of Object.entries(statementMap).sort((a, b) => size(b) - size(a))) {
      const [id, { start, end }] = entry;
      for (let line = start.line; line <= end.line; line++) {
        ran.set(line, counts[id] > 0 || (line === start.line && ran.get(line)));
      }
    }
    for (const [line, hasRun] of ran) if (hasRun) add(file, line);
  }
}

// V8 counts ranges of the code that it was given, which may have been compiled on the way.
function readV8(report, add) {
  for (const { url, functions } of report.result) {
    const file = /^(file:\/\/)?\//.test(url) && relative(url);
    if (!file) continue;
    const mapped = report["source-map-cache"]?.[url];
    const map = mapped?.data && mapped.lineLengths && new SourceMap(mapped.data);
    const lines = map ? [] : fs.readFileSync(file, "utf8").split("\n");
    const lengths = map ? mapped.lineLengths : lines.map((line) => line.length);
    const ran = new Uint8Array(lengths.reduce((sum, length) => sum + length + 1, 0));
    const ranges = functions.flatMap((one) => one.ranges);
    ranges.sort((a, b) => b.endOffset - b.startOffset - (a.endOffset - a.startOffset));
    for (const range of ranges) ran.fill(range.count ? 1 : 0, range.startOffset, range.endOffset);
    const sources = new Map();
    let offset = 0;
    lengths.forEach((length, line) => {
      if (!map && lines[line].trim() && ran[offset + lines[line].search(/\S/)]) add(file, line + 1);
      for (let column = 0; map && column < length; column++) {
        const entry = ran[offset + column] && map.findEntry(line, column);
        if (entry?.originalSource && entry.generatedLine === line && entry.generatedColumn === column) {
          if (!sources.has(entry.originalSource)) sources.set(entry.originalSource, relative(entry.originalSource));
          add(sources.get(entry.originalSource), entry.originalLine + 1);
        }
      }
      offset += length + 1;
    });
  }
}

const folder = process.argv[2];
const reports = [];
for (const name of fs.readdirSync(folder).filter((name) => name.endsWith(".json"))) {
  const lines = new Map();
  const add = (file, line) => file && lines.set(file, (lines.get(file) ?? new Set()).add(line));
  try {
    const report = JSON.parse(fs.readFileSync(path.join(folder, name), "utf8"));
    (Array.isArray(report.result) ? readV8 : readIstanbul)(report, add);
  } catch {
    continue; // Its process was ended while it wrote.
  }
  reports.push(Object.fromEntries([...lines].map(([file, numbers]) => [file, [...numbers]])));
}
console.log(JSON.stringify(reports));
