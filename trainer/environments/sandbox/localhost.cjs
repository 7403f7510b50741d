// Vitest does not start unless it can look up "localhost", and Landlock shows no /etc/hosts.
const { promises } = require("node:dns");
const { lookup } = promises;
const found = { address: "127.0.0.1", family: 4 };

promises.lookup = async (name, options) =>
  name === "localhost" ? (options?.all ? [found] : found) : lookup(name, options);
