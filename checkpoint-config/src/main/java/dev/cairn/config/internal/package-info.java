/** The inside of {@code checkpoint-config}. It is no API, and may change in any release. */
@NullMarked
package dev.cairn.config.internal;

import org.jspecify.annotations.NullMarked;
