import { createOpenCode1TuiEntry } from "./hosts/opencode-1/screen";
import { createOpenCode2TuiEntry } from "./hosts/opencode-2/screen";
import { openView } from "./tui/view";

export default {
  id: "opencode-opun",
  tui: createOpenCode1TuiEntry(openView),
  setup: createOpenCode2TuiEntry(openView),
};
