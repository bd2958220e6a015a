// An OpenID Connect provider, whose own login page takes any password. The arguments are its port and the console's URL.
import Provider from "oidc-provider";

const [port, redirect] = process.argv.slice(2);
const GROUPS = { gus: ["staff", "security"], root: ["security", "admins"], eve: ["staff"] };
// As Entra ID sends it.
const TOO_MANY_GROUPS = { _claim_names: { groups: "src1" }, _claim_sources: { src1: { endpoint: "https://graph.example" } } };

new Provider(`http://127.0.0.1:${port}`, {
  clients: [{ client_id: "menshen", client_secret: "a secret: of +theirs", redirect_uris: [redirect] }],
  claims: { profile: ["groups"], email: ["email", "email_verified"] },
  pkce: { required: () => true },
  findAccount: (_context, id) => ({
    accountId: id,
    claims: () => ({
      sub: id,
      email: `${id}@example.com`,
      email_verified: id !== "eve",
      ...(id in GROUPS ? { groups: GROUPS[id] } : TOO_MANY_GROUPS),
    }),
  }),
}).listen(Number(port), "127.0.0.1");
