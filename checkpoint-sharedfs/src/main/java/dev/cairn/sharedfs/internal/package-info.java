/** The inside of {@code checkpoint-sharedfs}. It is no API, and may change in any release. */
@NullMarked
package dev.cairn.sharedfs.internal;

import org.jspecify.annotations.NullMarked;
