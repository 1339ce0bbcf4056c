/** Programs that tests compile on their own, one file each, and run in another JVM. */
package dev.cairn.release.programs;
