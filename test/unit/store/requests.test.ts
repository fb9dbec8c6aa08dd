import { expect, test } from "bun:test";
import { watchRequests } from "../../../src/store/requests";
import { SimulatedMachine } from "../../support/simulation/machine";

const cancelRequest = { type: "cancel", id: "bg_1" } as const;

function createOwner() {
  const machine = new SimulatedMachine();
  const owner = machine.start();
  const { database } = owner.createStore();
  const receivedRequests = [];
  return {
    machine,
    owner,
    receivedRequests,
    sender: machine.start().createStore(),
    listStoredJobs: () => database.query("SELECT job FROM requests").map(({ job }) => job),
    startWatching: () =>
      watchRequests(database, {
        isOwnJob: (job) => job === "bg_1",
        onRequest: (request) => receivedRequests.push(request),
      }),
  };
}

test("a request enqueued before the watch starts is received, and that of another job is kept", async () => {
  const { sender, receivedRequests, startWatching, listStoredJobs } = createOwner();
  await sender.sendRequest(cancelRequest);
  await sender.sendRequest({ ...cancelRequest, id: "bg_2" });
  startWatching();
  expect(receivedRequests).toEqual([cancelRequest]);
  expect(listStoredJobs()).toEqual(["bg_2"]);
});

test("a request is received once even if the first read fails", async () => {
  const { machine, owner, sender, receivedRequests, startWatching, listStoredJobs } = createOwner();
  await sender.sendRequest(cancelRequest);
  const { read } = owner.storage;
  owner.storage.read = () => {
    owner.storage.read = read;
    throw new Error("EMFILE");
  };
  startWatching();
  await machine.advance(1000);
  expect([receivedRequests, listStoredJobs()]).toEqual([[cancelRequest], []]);
});

test("a request that cannot be deleted is not received again with the next", async () => {
  const { machine, owner, sender, receivedRequests, startWatching } = createOwner();
  owner.diskFull = true;
  startWatching();
  const requests = [cancelRequest, { ...cancelRequest, by: "the user" }];
  for (const request of requests) {
    await sender.sendRequest(request);
    await machine.advance(0);
  }
  expect(receivedRequests).toEqual(requests);
});
