import { sign } from "../vendor/tinysign/index.js";

export function requireUser(token, secret) {
  const [user, signature] = token.split(".");
  if (signature !== sign(user, secret)) throw new Error("Not signed in");
  return user;
}
