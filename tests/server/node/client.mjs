// Uses Certa from Node with nothing but the .proto files: node client.mjs PROTOS HOST:PORT NAME
import { promisify } from "node:util";
import grpc from "@grpc/grpc-js";
import loader from "@grpc/proto-loader";

const [protos, address, collection] = process.argv.slice(2);
const definition = loader.loadSync("certa/v1/service.proto", {
  includeDirs: [protos],
  longs: String, // a JavaScript number cannot hold every 64-bit key
});
const { CertaService } = grpc.loadPackageDefinition(definition).certa.v1;
const certa = new CertaService(address, grpc.credentials.createInsecure());
const search = promisify(certa.search.bind(certa));

const row = (id, title, values) => ({
  fields: {
    id: { intValue: id },
    title: { stringValue: title },
    spot: { vectorValue: { values } },
  },
});
const load = certa.createCollection();
load.write({
  collection,
  key: "id",
  indexes: [{ text: { column: "title" } }],
  rows: { values: [row("9007199254740993", "red kite", [0, 0])] },
});
load.end({ rows: { values: [row("2", "red barn owl", [3, 4])] }, commit: true });
const [{ rowCount }] = await load.toArray();

const text = await search({ collection, query: { match: { text: "kite", field: "title" } } });

const stream = certa.streamSearch();
stream.write({ collection, query: { nearest: { vector: [3, 4], field: "spot" } } });
stream.end({ collection, query: { text: "red" }, options: { where: { sql: "id < 5" } } });
const streamed = await stream.toArray();

const refusal = await search({ collection: "no-such" }).catch((error) => grpc.status[error.code]);

const keys = ({ result }) => result.hits.map((hit) => hit.key.intValue);
console.log(JSON.stringify({ rowCount, keys: [text, ...streamed].map(keys), refusal }));
certa.close();
