// Creates a collection and searches it from Node, with plain protobuf values and no Arrow.
// Run: npm install && node search.mjs [HOST:PORT]

import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";

const definition = protoLoader.loadSync("certa/v1/service.proto", {
  includeDirs: [fileURLToPath(new URL("../../protos", import.meta.url))],
  longs: String, // 64-bit keys do not fit a JavaScript number.
  defaults: true,
});
const { CertaService } = grpc.loadPackageDefinition(definition).certa.v1;
const client = new CertaService(
  process.argv[2] ?? "127.0.0.1:50051",
  grpc.credentials.createInsecure(),
);
const call = (method, request) => promisify(client[method]).call(client, request);

const collection = "node-example";
const products = [
  [1, "Copper stovetop kettle", 64],
  [2, "Electric kettle", 29.5],
  [3, "Cast iron teapot", 38],
];
const rows = products.map(([id, title, price]) => ({
  fields: { id: { intValue: id }, title: { stringValue: title }, price: { doubleValue: price } },
}));

// A load is a stream. More messages could carry more rows; nothing is stored until one commits.
const load = client.createCollection();
load.write({ collection, key: "id", indexes: [{ text: { column: "title" } }] });
load.end({ rows: { values: rows }, commit: true });
for await (const reply of load) {
  if (!reply.progress) console.log(`Stored ${reply.rowCount} rows`);
}

try {
  const { result } = await call("search", {
    collection,
    query: { match: { text: "kettle", field: "title" } },
    options: { k: 5, where: { sql: "price < :most", params: { most: { intValue: 50 } } } },
  });
  for (const hit of result.hits) {
    console.log(hit.key.intValue, hit.fields.title.stringValue, hit.score.toFixed(3));
  }
} finally {
  await call("deleteCollection", { collection });
  client.close();
}
