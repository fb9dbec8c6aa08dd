import { afterAll } from "bun:test";
import { removeCacheDirectory } from "./cache";

afterAll(removeCacheDirectory);
