import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.apache.lucene.analysis.Analyzer;
import org.apache.lucene.analysis.LowerCaseFilter;
import org.apache.lucene.analysis.TokenStream;
import org.apache.lucene.analysis.Tokenizer;
import org.apache.lucene.analysis.miscellaneous.ASCIIFoldingFilter;
import org.apache.lucene.analysis.tokenattributes.TermToBytesRefAttribute;
import org.apache.lucene.analysis.util.CharTokenizer;
import org.apache.lucene.document.Field;
import org.apache.lucene.document.LongField;
import org.apache.lucene.document.TextField;
import org.apache.lucene.index.DirectoryReader;
import org.apache.lucene.index.IndexWriter;
import org.apache.lucene.index.IndexWriterConfig;
import org.apache.lucene.index.LogDocMergePolicy;
import org.apache.lucene.index.Term;
import org.apache.lucene.search.BooleanClause.Occur;
import org.apache.lucene.search.BooleanQuery;
import org.apache.lucene.search.BoostQuery;
import org.apache.lucene.search.DisjunctionMaxQuery;
import org.apache.lucene.search.FuzzyQuery;
import org.apache.lucene.search.IndexSearcher;
import org.apache.lucene.search.PhraseQuery;
import org.apache.lucene.search.Query;
import org.apache.lucene.search.ScoreDoc;
import org.apache.lucene.search.TermQuery;
import org.apache.lucene.search.TopScoreDocCollectorManager;
import org.apache.lucene.store.MMapDirectory;
import org.apache.lucene.util.BytesRef;
import org.apache.lucene.util.Version;

/**
 * Lucene, driven over standard input by lucene.py.
 *
 * <p>{@code index FOLDER FIELD...} reads a row a line, with tabs between its fields. A field
 * named price is a number, with points and doc values, and the others are text.
 *
 * <p>{@code search FOLDER TITLE_BOOST MAX_EXPANSIONS} reads requests: a line {@code time|hits KIND K
 * COUNT}, then COUNT queries. It answers with the nanoseconds taken, or a line of hits per query.
 * A query may end in a tab, a lowest price, a tab and a highest price.
 */
public final class LucenePeer {
  private static final BufferedReader INPUT =
      new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8), 1 << 16);

  /** Splits words as Certa does, so that both search the same postings. */
  private static final Analyzer ANALYZER =
      new Analyzer() {
        @Override
        protected TokenStreamComponents createComponents(String field) {
          Tokenizer words = CharTokenizer.fromTokenCharPredicate(Character::isLetterOrDigit);
          return new TokenStreamComponents(words, new ASCIIFoldingFilter(new LowerCaseFilter(words)));
        }
      };

  private final IndexSearcher searcher;
  private final float titleBoost;
  private final int maxExpansions;

  private LucenePeer(Path folder, float titleBoost, int maxExpansions) throws IOException {
    searcher = new IndexSearcher(DirectoryReader.open(new MMapDirectory(folder)));
    searcher.setQueryCache(null);
    this.titleBoost = titleBoost;
    this.maxExpansions = maxExpansions;
  }

  public static void main(String[] args) throws IOException {
    Path folder = Path.of(args[1]);
    if (args[0].equals("index")) {
      index(folder, List.of(args).subList(2, args.length));
    } else {
      new LucenePeer(folder, Float.parseFloat(args[2]), Integer.parseInt(args[3])).serve();
    }
  }

  /** Builds one segment in row order: a document's number is its key, and costs no look-up. */
  private static void index(Path folder, List<String> names) throws IOException {
    IndexWriterConfig config =
        new IndexWriterConfig(ANALYZER)
            .setRAMBufferSizeMB(1024)
            .setUseCompoundFile(false)
            .setMergePolicy(new LogDocMergePolicy());
    List<Field> row = names.stream().map(LucenePeer::field).toList();
    try (IndexWriter writer = new IndexWriter(new MMapDirectory(folder), config)) {
      for (String line; (line = INPUT.readLine()) != null; ) {
        String[] values = line.split("\t", -1);
        for (int i = 0; i < row.size(); i++) {
          if (row.get(i) instanceof LongField number) {
            number.setLongValue(Long.parseLong(values[i]));
          } else {
            row.get(i).setStringValue(values[i]);
          }
        }
        writer.addDocument(row);
      }
      writer.forceMerge(1);
    }
  }

  private static Field field(String name) {
    return name.equals("price")
        ? new LongField(name, 0, Field.Store.NO)
        : new TextField(name, "", Field.Store.NO);
  }

  private void serve() throws IOException {
    System.out.println(Version.LATEST);
    for (String line; (line = INPUT.readLine()) != null; ) {
      String[] request = line.split(" ");
      String kind = request[1];
      int k = Integer.parseInt(request[2]);
      String[] texts = new String[Integer.parseInt(request[3])];
      for (int i = 0; i < texts.length; i++) {
        texts[i] = INPUT.readLine();
      }
      ScoreDoc[][] hits = new ScoreDoc[texts.length][];
      long start = System.nanoTime();
      for (int i = 0; i < texts.length; i++) {
        hits[i] = search(kind, texts[i], k);
      }
      long elapsed = System.nanoTime() - start;
      System.out.print(request[0].equals("time") ? elapsed + "\n" : describe(hits));
      System.out.flush();
    }
  }

  /** Counts hits only up to k, which lets Lucene prune from the start. */
  private ScoreDoc[] search(String kind, String text, int k) throws IOException {
    return searcher.search(query(kind, text), new TopScoreDocCollectorManager(k, k)).scoreDocs;
  }

  private Query query(String kind, String text) throws IOException {
    if (text.indexOf('\t') >= 0) {
      String[] parts = text.split("\t");
      Query range =
          LongField.newRangeQuery("price", Long.parseLong(parts[1]), Long.parseLong(parts[2]));
      Query scored = query(kind, parts[0]);
      return new BooleanQuery.Builder().add(scored, Occur.MUST).add(range, Occur.FILTER).build();
    }
    BytesRef[] words = words(text);
    return switch (kind) {
      case "or" -> match("body", words, Occur.SHOULD);
      case "and" -> match("body", words, Occur.MUST);
      case "phrase" -> new PhraseQuery("body", words);
      case "multi" -> {
        Query title = new BoostQuery(match("title", words, Occur.SHOULD), titleBoost);
        yield new DisjunctionMaxQuery(List.of(title, match("body", words, Occur.SHOULD)), 0);
      }
      case "fuzzy1" -> new FuzzyQuery(new Term("body", words[0]), 1, 0, maxExpansions, true);
      case "fuzzy2" -> new FuzzyQuery(new Term("body", words[0]), 2, 0, maxExpansions, true);
      case "and-of-ors" -> halves(words, Occur.MUST, Occur.SHOULD);
      case "or-of-ands" -> halves(words, Occur.SHOULD, Occur.MUST);
      default -> throw new IllegalArgumentException("unknown kind of query: " + kind);
    };
  }

  /** Joins the two halves of the words, and leaves out rows with the word "not". */
  private static Query halves(BytesRef[] words, Occur outer, Occur inner) {
    int middle = words.length / 2;
    return new BooleanQuery.Builder()
        .add(match("body", Arrays.copyOfRange(words, 0, middle), inner), outer)
        .add(match("body", Arrays.copyOfRange(words, middle, words.length), inner), outer)
        .add(new TermQuery(new Term("body", "not")), Occur.MUST_NOT)
        .build();
  }

  private static Query match(String field, BytesRef[] words, Occur occur) {
    if (words.length == 1) {
      return new TermQuery(new Term(field, words[0]));
    }
    BooleanQuery.Builder clauses = new BooleanQuery.Builder();
    for (BytesRef word : words) {
      clauses.add(new TermQuery(new Term(field, word)), occur);
    }
    return clauses.build();
  }

  private static BytesRef[] words(String text) throws IOException {
    List<BytesRef> words = new ArrayList<>();
    try (TokenStream stream = ANALYZER.tokenStream("body", text)) {
      TermToBytesRefAttribute word = stream.getAttribute(TermToBytesRefAttribute.class);
      stream.reset();
      while (stream.incrementToken()) {
        words.add(BytesRef.deepCopyOf(word.getBytesRef()));
      }
      stream.end();
    }
    return words.toArray(BytesRef[]::new);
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
