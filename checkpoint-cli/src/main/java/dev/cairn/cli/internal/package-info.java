/** The commands of {@code checkpoint-cli}. They are no API, and may change in any release. */
@NullMarked
package dev.cairn.cli.internal;

import org.jspecify.annotations.NullMarked;
