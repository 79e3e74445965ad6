"""`python -m mvdgp_tf`, the same as `mvdgp`."""

import sys

from mvdgp_tf.cli import main

if __name__ == "__main__":
    sys.exit(main())
