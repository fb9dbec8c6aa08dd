import { Mutex } from "async-mutex";
import type { App } from "../app/app";
import { getErrorMessage } from "../base/user-error";
import type { CommandDefinition } from "../hosts/plugin";
import { loadLibrary } from "../library/load";
import { watchLibrary } from "../library/watch";
import { createSlashCommands } from "./slash-commands";

/** The list of slash commands, which `watch` keeps in sync with the library's files. */
export class LiveSlashCommands {
  /** Mutated in place when the library changes. */
  readonly definitions: CommandDefinition[];
  private stopWatching?: () => void;
  private readonly reloadMutex = new Mutex();

  constructor(private readonly app: App) {
    this.definitions = createSlashCommands(app, app.initialSettings.library);
  }

  watch(onChange: () => void): void {
    this.stopWatching ??= watchLibrary(this.app.directories, () => {
      this.reloadMutex
        .runExclusive(() => this.reload(onChange))
        .catch((error) => this.app.host.warn(`The slash commands could not be updated: ${getErrorMessage(error)}`));
    });
  }

  close(): void {
    this.stopWatching?.();
  }

  private async reload(onChange: () => void): Promise<void> {
    const updatedDefinitions = createSlashCommands(this.app, await loadLibrary(this.app.directories));
    // A serialized command has only its name and description, which is all that the host stores.
    const hasChanged = JSON.stringify(updatedDefinitions) !== JSON.stringify(this.definitions);
    this.definitions.splice(0, this.definitions.length, ...updatedDefinitions);
    if (hasChanged) onChange();
  }
}
