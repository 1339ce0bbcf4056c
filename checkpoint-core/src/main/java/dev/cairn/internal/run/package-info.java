/** One job's series of checkpoints: saving, resuming and keeping it trim. */
@NullMarked
package dev.cairn.internal.run;

import org.jspecify.annotations.NullMarked;
