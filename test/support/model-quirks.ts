// Script wrappers that reproduce the misbehaviour of real models.
import { isChildRequest } from "./delegation";
import type { ModelAnswer, ModelRequest, ModelScript } from "./model";
import type { ProtocolTool } from "./protocols/protocol";

const EMPTY_VALUES = { string: "", boolean: false, number: 0, integer: 0, array: [], object: {} };

function mapAnswers(
  script: ModelScript,
  transform: (answer: ModelAnswer, request: ModelRequest) => ModelAnswer,
): ModelScript {
  return async (request) => {
    const answer = await script(request);
    return transform(typeof answer === "string" ? { text: answer } : answer, request);
  };
}

/** Wraps `script` to repeat its first tool call forever or, with `heeds`, until it receives the loop warning. */
export function withRepeatedCall(script: ModelScript, { heeds = false } = {}): ModelScript {
  return (request) => {
    const firstCall = request.messages.flatMap(({ calls }) => calls)[0];
    const isWarned = request.transcript.includes("got the same result");
    return firstCall && !(heeds && isWarned) ? { tools: [firstCall] } : script(request);
  };
}

/** Returns a script that sends `report` together with `extraCall`, and then only a closing remark. */
export function createSignOffScript(report: string, extraCall: ModelAnswer): ModelScript {
  return ({ step }) => (step === 0 ? { ...extraCall, text: report } : "Done, as written above.");
}

/** Wraps `script` to send every argument in a tool's schema, with an empty value for each one that `script` omits. */
export function withEmptyArguments(script: ModelScript): ModelScript {
  const listEmptyArguments = (tool: ProtocolTool) =>
    Object.entries(tool.schema.properties).map(([key, { type }]) => [
      key,
      EMPTY_VALUES[String(type).toLowerCase()] ?? null,
    ]);
  return mapAnswers(script, (answer, { definitions }) => ({
    ...answer,
    tools: answer.tools?.map(({ name, args }) => ({
      name,
      args: {
        ...Object.fromEntries(listEmptyArguments(definitions.find((tool) => tool.name === name))),
        ...(args as object),
      },
    })),
  }));
}

/** Wraps `script` to delay a child's first reply by `delays`, during reasoning or while it streams tool arguments. */
export function withSlowFirstReply(
  script: ModelScript,
  delays: Pick<ModelAnswer, "thinkMs" | "argumentsMs">,
): ModelScript {
  return mapAnswers(script, (answer, request) =>
    isChildRequest(request) && request.step === 0 ? { ...answer, ...delays } : answer,
  );
}
