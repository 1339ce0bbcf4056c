package dev.cairn.tensors.internal;

import dev.cairn.tensors.MalformedTensorsException;
import java.io.ByteArrayOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.io.UTFDataFormatException;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/**
 * A copy of the headers of all ranks' files, in one small file. A checkpoint is read in whole
 * blocks, so without it every reader would fetch a block of every rank's file only to find its way.
 *
 * <p>It has the number of files in four bytes, and then for each the name as {@link
 * DataOutputStream#writeUTF} writes it, the size in eight bytes, and the header.
 */
final class HeaderBundle {
  private HeaderBundle() {}

  /** Takes the slices of each file. */
  static byte[] encode(Map<String, List<Slice>> files) throws IOException {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    DataOutputStream out = new DataOutputStream(bytes);
    out.writeInt(files.size());
    for (Map.Entry<String, List<Slice>> file : files.entrySet()) {
      byte[] header = SliceHeader.encode(file.getValue());
      out.writeUTF(file.getKey().substring(FileNames.directoryOf(file.getKey()).length()));
      out.writeLong(
          header.length
              + file.getValue().stream()
                  .mapToLong(slice -> SliceHeader.asStored(slice).bytes())
                  .sum());
      out.write(header);
    }
    return bytes.toByteArray();
  }

  /** Checks that a file which the bundle lists is there. */
  interface Presence {
    void check(String file, long size) throws IOException;
  }

  static Map<String, SliceHeader> read(
      InputStream bytes, String bundle, Object place, Presence presence) throws IOException {
    Map<String, SliceHeader> headers = new LinkedHashMap<>();
    try {
      DataInputStream in = new DataInputStream(bytes);
      for (int left = in.readInt(); left > 0; left--) {
        String file = FileNames.directoryOf(bundle) + in.readUTF();
        long size = in.readLong();
        presence.check(file, size);
        headers.put(file, SliceHeader.read(in, file, size, place));
      }
    } catch (EOFException | UTFDataFormatException e) {
      throw new MalformedTensorsException(bundle + " in " + place + " is not a bundle of headers");
    }
    return headers;
  }
}
