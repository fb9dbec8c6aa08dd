import { sign } from "../vendor/tinysign/index.js";

export function login(user, secret) {
  return `${user}.${sign(user, secret)}`;
}
