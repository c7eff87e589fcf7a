// The RPC calls that 1,000 purchases cost on a chain like Base.
import { describeLoad } from "../base/load.mjs";

describeLoad(1000);
