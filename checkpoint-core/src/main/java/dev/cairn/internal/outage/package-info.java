/** How long a run waits for a store that fails or hangs, and what it does meanwhile. */
@NullMarked
package dev.cairn.internal.outage;

import org.jspecify.annotations.NullMarked;
