import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.List;
import org.apache.lucene.document.Field;
import org.apache.lucene.document.LongField;
import org.apache.lucene.document.SortedDocValuesField;
import org.apache.lucene.document.TextField;
import org.apache.lucene.index.DirectoryReader;
import org.apache.lucene.index.IndexWriter;
import org.apache.lucene.index.IndexWriterConfig;
import org.apache.lucene.index.LogDocMergePolicy;
import org.apache.lucene.search.IndexSearcher;
import org.apache.lucene.search.ScoreDoc;
import org.apache.lucene.store.MMapDirectory;
import org.apache.lucene.util.BytesRef;
import org.apache.lucene.util.Version;

/**
 * Lucene, driven over standard input by lucene.py.
 *
 * <p>{@code index FOLDER STORED FIELD...} reads a row a line, with tabs between its fields. Price is
 * a number, with points and doc values. Source and sku are doc values. The others are text, which is
 * stored too if STORED is true.
 *
 * <p>{@code search FOLDER TITLE_BOOST MAX_EXPANSIONS} reads requests: a line {@code time|hits
 * KIND[/OPTION] K COUNT}, then COUNT queries. It answers with the nanoseconds taken, or a line of hits
 * per query. {@link Queries} has the kinds, and {@link Searches} the options.
 */
public final class LucenePeer {
  private static final BufferedReader INPUT =
      new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8), 1 << 16);

  public static void main(String[] args) throws IOException {
    Path folder = Path.of(args[1]);
    if (args[0].equals("index")) {
      Field.Store store = Boolean.parseBoolean(args[2]) ? Field.Store.YES : Field.Store.NO;
      index(folder, store, List.of(args).subList(3, args.length));
    } else {
      IndexSearcher searcher = new IndexSearcher(DirectoryReader.open(new MMapDirectory(folder)));
      searcher.setQueryCache(null);
      Queries queries = new Queries(Float.parseFloat(args[2]), Integer.parseInt(args[3]));
      serve(queries, new Searches(searcher));
    }
  }

  /** Builds one segment in row order: a document's number is its key, and costs no look-up. */
  private static void index(Path folder, Field.Store store, List<String> names) throws IOException {
    IndexWriterConfig config =
        new IndexWriterConfig(Queries.ANALYZER)
            .setRAMBufferSizeMB(1024)
            .setUseCompoundFile(false)
            .setMergePolicy(new LogDocMergePolicy());
    List<Field> row = names.stream().map(name -> field(name, store)).toList();
    try (IndexWriter writer = new IndexWriter(new MMapDirectory(folder), config)) {
      for (String line; (line = INPUT.readLine()) != null; ) {
        String[] values = line.split("\t", -1);
        for (int i = 0; i < row.size(); i++) {
          switch (row.get(i)) {
            case LongField number -> number.setLongValue(Long.parseLong(values[i]));
            case SortedDocValuesField label -> label.setBytesValue(new BytesRef(values[i]));
            case Field text -> text.setStringValue(values[i]);
          }
        }
        writer.addDocument(row);
      }
      writer.forceMerge(1);
    }
  }

  private static Field field(String name, Field.Store store) {
    return switch (name) {
      case "price" -> new LongField(name, 0, Field.Store.NO);
      case "source", "sku" -> new SortedDocValuesField(name, new BytesRef());
      default -> new TextField(name, "", store);
    };
  }

  private static void serve(Queries queries, Searches searches) throws IOException {
    System.out.println(Version.LATEST);
    for (String line; (line = INPUT.readLine()) != null; ) {
      String[] request = line.split(" ");
      String[] kindAndOption = (request[1] + "/").split("/", -1);
      int k = Integer.parseInt(request[2]);
      String[] texts = new String[Integer.parseInt(request[3])];
      for (int i = 0; i < texts.length; i++) {
        texts[i] = INPUT.readLine();
      }
      ScoreDoc[][] hits = new ScoreDoc[texts.length][];
      long start = System.nanoTime();
      for (int i = 0; i < texts.length; i++) {
        hits[i] = searches.run(queries.parse(kindAndOption[0], texts[i]), kindAndOption[1], k);
      }
      long elapsed = System.nanoTime() - start;
      System.out.print(request[0].equals("time") ? elapsed + "\n" : describe(hits));
      System.out.flush();
    }
  }

  private static String describe(ScoreDoc[][] answers) {
    StringBuilder lines = new StringBuilder();
    for (ScoreDoc[] hits : answers) {
      for (ScoreDoc hit : hits) {
        lines.append(hit.doc).append(' ').append(hit.score).append(' ');
      }
      lines.append('\n');
    }
    return lines.toString();
  }
}
