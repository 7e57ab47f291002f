"""How much of scsteer one `steer_feature` call passes through: its files, functions and types."""

import sys
from pathlib import Path

import scsteer as ss

if __name__ == "__main__":
    adata, root, called = ss.datasets.ifn_pbmc(), str(Path(ss.__file__).parent), set()
    ss.tl.learn_features(adata, max_cells=300)
    ss.tl.steer_feature(adata, 0, 0)

    def note(frame, event, _):
        code = frame.f_code
        if event == "call" and code.co_filename.startswith(root) and not code.co_name.startswith("<"):
            called.add((code.co_filename[len(root) + 1 :], code.co_qualname))

    sys.setprofile(note)
    ss.tl.steer_feature(adata, 0, 0)
    sys.setprofile(None)
    files = sorted({file for file, _ in called})
    types = sorted({name.split(".")[0] for _, name in called if name.lstrip("_")[0].isupper()})
    print(f"{len(files)} files, {len(called)} functions, {len(types)} types with methods\n{files}\n{types}")
