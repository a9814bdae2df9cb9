import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { rowOfId, rowOfMember } from "../../docs/examples/node/placement.js";

const vectors = JSON.parse(readFileSync(new URL("../../client/test-vectors.json", import.meta.url), "utf8"));

test("rows of ids match the vectors", () => {
  for (const { id, rows, row } of vectors.row_of_id) {
    assert.equal(rowOfId(Buffer.from(id, "hex"), rows), row, `${id} in ${rows} rows`);
  }
});

test("rows of members match the vectors", () => {
  for (const { name, rows, row } of vectors.row_of_member) {
    assert.equal(rowOfMember(Buffer.from(name, "hex"), rows), row, `${name} in ${rows} rows`);
  }
});
