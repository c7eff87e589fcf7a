// The RPC calls that 1,000 purchases cost on a chain like Base, through each kind of provider.
import { PROVIDERS } from "../../stack/base/provider.mjs";
import { describeLoad } from "../base/load.mjs";

describeLoad(1000, Object.keys(PROVIDERS));
