// Puts as much of ClickHouse's HTTP interface before chdb as the sender and the reader use.
// Usage: node chdb.js FOLDER PORT
const http = require('http'), zlib = require('zlib'), { buffer } = require('stream/consumers');
const { Session } = require('chdb');

const session = new Session(process.argv[2]);

async function run(request, body) {
  const { query, wait_end_of_query, ...settings } = Object.fromEntries(new URL(request.url, 'http://localhost').searchParams);
  if (query) {
    const [, table, columns, format] = query.match(/^INSERT INTO (\S+) \((.*)\) FORMAT (\w+)$/);
    await session.insert({ table: table.replaceAll('`', ''), columns: columns.split(', '), format, settings, values: zlib.gunzipSync(body) });
    return '';
  }
  return (await session.queryAsync(body.toString(), { format: 'TabSeparated' })).bytes();
}

// A session runs one statement at a time.
let queue = Promise.resolve();
http.createServer((request, response) => {
  buffer(request)
    .then(body => queue = queue.catch(() => {}).then(() => run(request, body)))
    .then(result => response.end(result), error => response.writeHead(500).end(error.message));
}).listen(process.argv[3], '127.0.0.1');
