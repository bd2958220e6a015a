// An OpenID Connect provider, whose own login page takes any password. The arguments are its port and the console's URL.
import Provider from "oidc-provider";

const [port, redirect] = process.argv.slice(2);
const GROUPS = { gus: ["staff", "security"], root: ["security", "admins"], eve: ["staff"] };

new Provider(`http://127.0.0.1:${port}`, {
  clients: [{ client_id: "menshen", client_secret: "a secret: of +theirs", redirect_uris: [redirect] }],
  claims: { profile: ["groups"], email: ["email"] },
  pkce: { required: () => true },
  findAccount: (_context, id) => ({
    accountId: id,
    claims: () => ({ sub: id, email: `${id}@example.com`, groups: GROUPS[id] }),
  }),
}).listen(Number(port), "127.0.0.1");
