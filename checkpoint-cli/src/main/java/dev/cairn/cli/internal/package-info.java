/** The inside of {@code checkpoint-cli}. It is no API, and may change in any release. */
@NullMarked
package dev.cairn.cli.internal;

import org.jspecify.annotations.NullMarked;
