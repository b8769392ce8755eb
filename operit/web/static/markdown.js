// The Markdown that models write, as elements. There is no HTML, an image becomes a link, and a link can
// only be http, https or mailto. Every pattern is bounded, so no message can stall the page.

import { copyButton, h } from "./dom.js";

const MAX_DEPTH = 8;
const MAX_STYLED_CHARACTERS = 20_000; // of one paragraph
const MAX_COLUMNS = 40;

const FENCE = /^( {0,8})(`{3,20}|~{3,20})([^`]{0,200})$/;
const HEADING = /^ {0,3}(#{1,6}) (.*)$/;
const RULE = /^ {0,3}([-*_])(?: ?\1){2,200} {0,9}$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( {0,3})([-*+]|\d{1,9}[.)]) {1,4}/;
const DIVIDER = /^[ |:-]{3,2000}$/;
const INLINE = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<ticks>`{1,3})(?<code>[^`].{0,1000}?)\k<ticks>(?!`)/,
    /(?<image>!?)\[(?<label>[^[\]\n]{0,300})\]\((?<target>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: "[^"\n]{0,200}")?\)/,
    /(?<url>https?:\/\/[^\s<>"`，。）]{0,2000}(?:[^\s<>"`，。）.,;:!?')\]*]|(?<=\([\w-]{1,100})\)))/,
    /\*\*(?<strong>\S.{0,1000}?)\*\*(?!\*)/,
    /~~(?<del>\S.{0,1000}?)~~/,
    /(?<![\w*])(?<mark>[*_])(?<em>[^\s*_](?:.{0,500}?[^\s*_])??)\k<mark>(?![\w*])/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "g",
);

export const markdown = (text) => blocks(text.replace(/\r\n?/g, "\n").split("\n"), 0);

function blocks(lines, depth) {
  if (depth > MAX_DEPTH) return [h("p", lines.join("\n"))];
  const found = [];
  let at = 0;
  const takeWhile = (holds) => {
    const start = at;
    while (at < lines.length && holds(lines[at])) at++;
    return lines.slice(start, at);
  };
  const startsTable = () =>
    lines[at].includes("|") && DIVIDER.test(lines[at + 1] ?? "") && /-.?\||\|.?.?-/.test(lines[at + 1]);
  const startsBlock = (line) =>
    [FENCE, HEADING, RULE, QUOTE, ITEM].some((it) => it.test(line)) || startsTable();

  function list(ordered) {
    const items = [];
    let marker;
    while ((marker = ITEM.exec(lines[at] ?? "")) && /\d/.test(marker[2]) === ordered) {
      const first = lines[at++].slice(marker[0].length);
      const indent = " ".repeat(marker[1].length + 2);
      const margin = new RegExp(`^ {0,${marker[0].length}}`);
      const rest = takeWhile((line) => !line.trim() || line.startsWith(indent));
      items.push(h("li", blocks([first, ...rest.map((line) => line.replace(margin, ""))], depth + 1)));
    }
    return items;
  }

  while (at < lines.length) {
    const line = lines[at];
    let match;
    if (!line.trim()) at++;
    else if ((match = FENCE.exec(line))) {
      const [, indent, fence, language] = match;
      at++;
      const code = takeWhile((it) => !it.trim().startsWith(fence) || it.trim().replaceAll(fence[0], ""));
      at++;
      found.push(
        codeBlock(
          code.map((it) => (it.startsWith(indent) ? it.slice(indent.length) : it)).join("\n"),
          language.trim(),
        ),
      );
    } else if ((match = HEADING.exec(line))) {
      at++;
      found.push(h(`h${Math.min(match[1].length + 1, 6)}`, inline(match[2])));
    } else if (RULE.test(line)) {
      at++;
      found.push(h("hr"));
    } else if (QUOTE.test(line)) {
      const quoted = takeWhile((it) => QUOTE.test(it)).map((it) => it.replace(QUOTE, ""));
      found.push(h("blockquote", blocks(quoted, depth + 1)));
    } else if ((match = ITEM.exec(line))) {
      const start = parseInt(match[2]);
      found.push(Number.isNaN(start) ? h("ul", list(false)) : h("ol", { start }, list(true)));
    } else if (startsTable()) {
      const [head, , ...rows] = takeWhile((it) => it.includes("|"));
      found.push(
        h(
          "div.table",
          h(
            "table",
            h("thead", row("th", head)),
            h(
              "tbody",
              rows.map((it) => row("td", it)),
            ),
          ),
        ),
      );
    } else {
      at++;
      found.push(h("p", inline([line, ...takeWhile((it) => it.trim() && !startsBlock(it))].join("\n"))));
    }
  }
  return found;
}

function row(tag, line) {
  const cells = line
    .trim()
    .replace(/^\||\|$/g, "")
    .split(/(?<!\\)\|/);
  if (cells.length > MAX_COLUMNS) return h("tr", h(tag, line));
  return h(
    "tr",
    cells.map((cell) => h(tag, inline(cell.trim()))),
  );
}

function codeBlock(code, language) {
  return h("div.code", language === "diff" ? diff(code) : h("pre", { tabindex: 0 }, code), copyButton(code));
}

export function diff(text) {
  const kindOf = (line) =>
    /^(@@|--- |\+\+\+ )/.test(line) ? "hunk" : ({ "+": "added", "-": "removed" }[line[0]] ?? "same");
  return h(
    "pre.diff",
    { tabindex: 0 },
    text.split("\n").map((line) => h(`span.${kindOf(line)}`, `${line}\n`)),
  );
}

function inline(text, depth = 0) {
  if (depth > 3 || text.length > MAX_STYLED_CHARACTERS) return [text];
  const parts = [];
  let end = 0;
  for (const match of text.matchAll(INLINE)) {
    parts.push(text.slice(end, match.index), span(match.groups, depth + 1) ?? match[0]);
    end = match.index + match[0].length;
  }
  return [...parts, text.slice(end)];
}

function span({ escaped, code, image, label, target, url, strong, del, em }, depth) {
  if (escaped) return escaped;
  if (code) return h("code", code);
  if (url) return anchor(url, url);
  if (target) return anchor(target, image ? `Image: ${label || target}` : inline(label || target, depth));
  return h(strong ? "strong" : del ? "del" : "em", inline(strong ?? del ?? em, depth));
}

function anchor(href, label) {
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return null;
  return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, label);
}
