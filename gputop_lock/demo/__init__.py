"""`gpulock-tui --demo`: simulated GPUs, with the real lock and real child processes, in a private folder."""
