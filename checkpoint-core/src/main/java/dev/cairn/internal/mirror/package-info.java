/** The copy of a run's checkpoints in a second store, as docs/design/protocols.md specifies it. */
@NullMarked
package dev.cairn.internal.mirror;

import org.jspecify.annotations.NullMarked;
